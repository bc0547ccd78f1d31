package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

// maxKustomizedObjects bounds the time: kustomize compares each object with every other.
const maxKustomizedObjects = 5_000

// Build returns the release that a kustomization makes, as kubectl's -k does. It fetches nothing, and runs no plugin.
func Build(dir string) (Release, error) {
	if isRemote(dir) {
		return Release{}, errRemote(dir)
	}
	files := &kustomizeFiles{
		FileSystem:    filesys.MakeFsOnDisk(),
		reader:        newReader(),
		pluginConfigs: sets.New[string](),
		sources:       map[identity]string{},
	}
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, dir)
	if files.refusal != nil { // kustomize takes a file that it may not read for one that is absent.
		return Release{}, files.refusal
	}
	if err != nil {
		const longest = 1024 // Its errors can quote whole files.
		return Release{}, fmt.Errorf("%s: %s", dir, safetext.Clip(err.Error(), longest))
	}
	r := newReader()
	for _, resource := range built.Resources() {
		source, known := files.sources[identity{kind: resource.GetKind(), name: resource.GetName()}]
		if !known {
			source = dir
		}
		value, err := resource.MarshalJSON()
		if err == nil {
			r.used.bytes += len(value)
			err = errors.Join(r.used.check(), r.collect(value, source, "", 0))
		}
		if err != nil {
			return Release{}, fmt.Errorf("%s: %w", source, err)
		}
	}
	return r.finish()
}

// identity finds an object's first file again after the build.
type identity struct{ kind, name string }

// kustomizeFiles holds each file that kustomize reads to our limits, before kustomize parses it.
type kustomizeFiles struct {
	filesys.FileSystem
	reader  *reader
	objects int
	// pluginConfigs has the files that configure a generator, a transformer or a validator. Those can name files too.
	pluginConfigs sets.Set[string]
	sources       map[identity]string
	refusal       error
}

func (f *kustomizeFiles) ReadFile(path string) ([]byte, error) {
	if f.refusal != nil {
		return nil, f.refusal
	}
	opened, err := os.Open(path) //nolint:gosec // The user's kustomization names it.
	if err != nil {
		return nil, err
	}
	defer func() { _ = opened.Close() }()
	loaded, err := f.reader.loadStream(nearest(path), opened)
	if errors.Is(err, ErrTooLarge) {
		f.refusal = err
	}
	if err != nil {
		return nil, err
	}
	if err := f.examine(path, loaded); err != nil {
		f.refusal = fmt.Errorf("%s: %w", loaded.name, err)
		return nil, f.refusal
	}
	return []byte(loaded.text), nil
}

func (f *kustomizeFiles) examine(path string, loaded file) error {
	values, err := f.values(loaded.text)
	switch {
	case errors.Is(err, ErrTooLarge):
		return err
	case isKustomization(path):
		return errors.Join(err, f.examineKustomization(filepath.Dir(path), loaded.text))
	case f.pluginConfigs.Has(path):
		return errors.Join(err, f.examinePluginConfigs(values))
	}
	// Any other file may be a ConfigMap's content, so it is for kustomize to say whether it has to be YAML.
	for _, value := range values {
		var head header
		if json.Unmarshal([]byte(value.text), &head) != nil || head.Kind == "" {
			continue
		}
		var items []json.RawMessage
		_ = json.Unmarshal(head.Items, &items) // Only a list has any.
		f.objects += 1 + len(items)
		id := identity{kind: head.Kind, name: head.metadata().Name}
		if f.sources[id] == "" {
			f.sources[id] = fmt.Sprintf("%s:%d", loaded.name, value.line)
		}
	}
	if f.objects > maxKustomizedObjects {
		return tooLarge("the limit for a kustomization is %d objects: build it yourself, and pipe it to -f -", maxKustomizedObjects)
	}
	return nil
}

// values holds every document of a text to the limits, also after one that cannot be parsed.
func (f *kustomizeFiles) values(text string) (values []document, first error) {
	for doc := range splitYAML(text) {
		found, failure := f.reader.toJSON(doc)
		switch {
		case failure == nil:
			values = append(values, found...)
		case errors.Is(failure.cause, ErrTooLarge):
			return nil, failure.cause
		case first == nil:
			first = fmt.Errorf("line %d: %w", failure.line, failure.cause)
		}
	}
	return values, first
}

func isKustomization(path string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), filepath.Base(path))
}

// nearest spells a path from the working directory, if it is below that. kustomize makes every path absolute.
func nearest(path string) string {
	here, _ := os.Getwd() // Without one, Rel fails too.
	relative, err := filepath.Rel(here, path)
	if err != nil || !filepath.IsLocal(relative) {
		return path
	}
	return relative
}
