package manifests

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	kustomizetypes "sigs.k8s.io/kustomize/api/types"
)

// kustomize has no option that keeps it from fetching. So whatever can name a file is read here first, and a remote name is refused.

var (
	// These are the forms that kustomize hands to git or to an HTTP client.
	remote = regexp.MustCompile(`(?i)^\s*(https?:|ssh://|file://|git::|github\.com[/:]|[a-z][a-z0-9-]*@)`)
	// Only the host is shown, since what comes before or after it can be a token.
	hostOfName = regexp.MustCompile(`^(?:[^/]*//)?(?:[^/@]*@)?([^/:?]*)`)
	// In the configuration of a built-in plugin, these fields name files.
	fileField = regexp.MustCompile(`(?i)^(paths?|files|envs?|targetFilePath)$`)
)

func isRemote(name string) bool {
	_, afterKey, _ := strings.Cut(name, "=") // A generator's file can be KEY=NAME.
	return remote.MatchString(name) || remote.MatchString(afterKey)
}

func errRemote(name string) error {
	return fmt.Errorf("a file from %q is needed, and nothing is fetched: copy it here, or pipe the output of kustomize build to -f -",
		hostOfName.FindStringSubmatch(name)[1])
}

func (f *kustomizeFiles) examineKustomization(dir, text string) error {
	var k kustomizetypes.Kustomization
	if err := k.Unmarshal([]byte(text)); err != nil {
		return err
	}
	k.FixKustomization() // It moves bases to resources, and env to envs.
	plugins := slices.Concat(k.Generators, k.Transformers, k.Validators)
	for _, name := range slices.Concat(namesIn(k), plugins) {
		if isRemote(name) {
			return errRemote(name)
		}
	}
	// A patch can be a text in the kustomization, with aliases of its own.
	asJSON, _ := json.Marshal(k) // It was decoded from JSON.
	if err := eachText("", asJSON, f.limitText); err != nil {
		return err
	}
	for _, entry := range plugins {
		if err := f.examinePlugin(dir, entry); err != nil {
			return err
		}
	}
	return nil
}

// namesIn returns what may be the name of a file or a folder, besides the plugins' configurations.
func namesIn(k kustomizetypes.Kustomization) []string {
	names := slices.Concat(k.Resources, k.Components, k.Crds, k.Configurations, []string{k.OpenAPI["path"]})
	for _, patch := range slices.Concat(k.Patches, k.PatchesJson6902) { //nolint:staticcheck // Users' files still have it.
		names = append(names, patch.Path)
	}
	for _, patch := range k.PatchesStrategicMerge { //nolint:staticcheck // Users' files still have it.
		names = append(names, string(patch))
	}
	for _, replacement := range k.Replacements {
		names = append(names, replacement.Path)
	}
	for _, generator := range k.ConfigMapGenerator {
		names = slices.Concat(names, generator.FileSources, generator.EnvSources)
	}
	for _, generator := range k.SecretGenerator {
		names = slices.Concat(names, generator.FileSources, generator.EnvSources)
	}
	return names
}

// examinePlugin takes an entry of generators, transformers or validators: a configuration, or the name of one.
func (f *kustomizeFiles) examinePlugin(dir, entry string) error {
	path := entry
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, entry)
	}
	if folder, name, err := f.CleanedAbs(path); err == nil {
		if name == "" { // Its patches could give a plugin any file name, unseen.
			return fmt.Errorf("%s is a kustomization of plugins, which is not built: pipe the output of kustomize build to -f -", entry)
		}
		f.pluginConfigs.Insert(folder.Join(name))
	}
	inline, err := f.values(entry)
	return cmp.Or(err, f.examinePluginConfigs(inline))
}

func (f *kustomizeFiles) examinePluginConfigs(configs []document) error {
	for _, config := range configs {
		err := eachText("", json.RawMessage(config.text), func(field, text string) error {
			if fileField.MatchString(field) && isRemote(text) {
				return errRemote(text)
			}
			return f.limitText(field, text)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// limitText holds a string that may be YAML to the limits.
func (f *kustomizeFiles) limitText(_, text string) error {
	if _, err := f.values(text); errors.Is(err, ErrTooLarge) {
		return err
	}
	return nil
}

// eachText visits every string in a JSON value, with the name of the field that has it or its list. It returns the first error.
func eachText(field string, value json.RawMessage, visit func(field, text string) error) error {
	var text string
	var items []json.RawMessage
	var fields map[string]json.RawMessage
	var errs []error
	switch {
	case json.Unmarshal(value, &text) == nil:
		return visit(field, text)
	case json.Unmarshal(value, &items) == nil:
		for _, item := range items {
			errs = append(errs, eachText(field, item, visit))
		}
	case json.Unmarshal(value, &fields) == nil:
		for name, member := range fields {
			errs = append(errs, eachText(name, member, visit))
		}
	}
	return cmp.Or(errs...)
}

// errNotBuilt is for a kustomization among the files of -f that would change a CRD. Its files alone are not the release.
func errNotBuilt(kustomization string) error {
	dir := filepath.Dir(kustomization)
	return fmt.Errorf("%s is a kustomization, which -f does not build: use -k %s, or the folder that includes it", dir, dir)
}

// changesCRDs reports whether a kustomization has a patch or a replacement for CRDs in its own text.
func changesCRDs(text string) bool {
	var k kustomizetypes.Kustomization
	if k.Unmarshal([]byte(text)) != nil {
		return false
	}
	withoutComments, _ := json.Marshal(k) // It was decoded from JSON.
	return strings.Contains(string(withoutComments), crdKind)
}

// nearestKustomization returns the kustomization among the files that is in the innermost folder above one of them, or "".
func nearestKustomization(files []file, below string) (nearest string) {
	for _, f := range files {
		relative, err := filepath.Rel(filepath.Dir(f.name), below)
		if isKustomization(f.name) && err == nil && filepath.IsLocal(relative) && len(f.name) > len(nearest) {
			nearest = f.name
		}
	}
	return nearest
}
