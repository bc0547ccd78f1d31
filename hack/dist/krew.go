package main

import (
	"cmp"
	"strings"

	"sigs.k8s.io/yaml"
)

type krewPlugin struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Metadata   map[string]string `json:"metadata"`
	Spec       krewSpec          `json:"spec"`
}

type krewSpec struct {
	Version          string         `json:"version"`
	Homepage         string         `json:"homepage"`
	ShortDescription string         `json:"shortDescription"`
	Description      string         `json:"description"`
	Platforms        []krewPlatform `json:"platforms"`
}

type krewPlatform struct {
	Selector krewSelector `json:"selector"`
	URI      string       `json:"uri"`
	SHA256   string       `json:"sha256"`
	Bin      string       `json:"bin"`
}

type krewSelector struct {
	MatchLabels map[string]string `json:"matchLabels"`
}

func (r release) krewPlatform(p platform, archive file) krewPlatform {
	location := cmp.Or(r.downloadURL, "https://"+module+"/releases/download/"+r.version)
	return krewPlatform{
		Selector: krewSelector{MatchLabels: map[string]string{"os": p.os, "arch": p.arch}},
		URI:      strings.TrimSuffix(location, "/") + "/" + archive.name,
		SHA256:   archive.checksum(),
		Bin:      p.executable(plugin),
	}
}

func (r release) krewManifest(platforms []krewPlatform) (file, error) {
	data, err := yaml.Marshal(krewPlugin{
		APIVersion: "krew.googlecontainertools.github.com/v1alpha2",
		Kind:       "Plugin",
		Metadata:   map[string]string{"name": "svm"},
		Spec: krewSpec{
			Version:          r.version,
			Homepage:         "https://" + module,
			ShortDescription: "Migrate stored objects to a new version or key",
			Description: "Rewrites objects in their current storage version, under the current encryption\n" +
				"key, and checks that the old version or key is safe to remove.\n",
			Platforms: platforms,
		},
	})
	return file{name: "svm.yaml", data: data}, err
}
