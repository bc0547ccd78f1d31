package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"sigs.k8s.io/kustomize/api/filters/imagetag"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// installManifest renders the kustomize base with the release's image.
func (r release) installManifest() (file, error) {
	options := krusty.MakeDefaultOptions()
	options.Reorder = krusty.ReorderOptionLegacy // the namespace first, as kubectl has it
	objects, err := krusty.MakeKustomizer(options).Run(filesys.MakeFsOnDisk(), filepath.Join(r.source, "deploy", "base"))
	if err != nil {
		return file{}, err
	}
	image := types.Image{Name: controller, NewName: r.repository(), NewTag: r.version}
	if err := objects.ApplyFilter(imagetag.LegacyFilter{ImageTag: image}); err != nil {
		return file{}, err
	}
	data, err := objects.AsYaml()
	return file{name: "install.yaml", data: data}, err
}

// chart packages the Helm chart with the release's version and registry.
func (r release) chart() (file, error) {
	version := strings.TrimPrefix(r.version, "v")
	edits := map[string]map[string]string{
		"Chart.yaml":  {"version": version, "appVersion": r.version},
		"values.yaml": {"image.registry": r.registry},
	}
	var files []file
	source := os.DirFS(filepath.Join(r.source, "deploy", "chart"))
	err := fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(source, name)
		if err == nil && edits[name] != nil {
			data, err = setFields(data, edits[name])
		}
		files = append(files, file{name: path.Join(controller, name), data: data})
		return err
	})
	if err != nil {
		return file{}, fmt.Errorf("packaging the chart: %w", err)
	}
	data, err := tarGzip(files)
	return file{name: controller + "-" + version + ".tgz", data: data}, err
}

// setFields changes strings at dotted paths and keeps the comments, which `helm show values` prints.
func setFields(document []byte, fields map[string]string) ([]byte, error) {
	root, err := yaml.Parse(string(document))
	if err != nil {
		return nil, err
	}
	for field, value := range fields {
		node, err := root.Pipe(yaml.Lookup(strings.Split(field, ".")...))
		if node == nil {
			return nil, errors.Join(fmt.Errorf("no field %s", field), err)
		}
		node.YNode().Value = value
	}
	text, err := root.String()
	return []byte(text), err
}
