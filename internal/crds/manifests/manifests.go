// Package manifests reads a release, with its CustomResourceDefinitions and the objects beside them, from files,
// folders, standard input or a kustomization.
package manifests

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/yamltext"
)

type file struct {
	name string
	text string
}

type reader struct {
	used    budget
	folders []os.FileInfo
	crds    map[string]CRD
	others  []Object
	// objects counts those of every kind, lists too.
	objects int
	charts  sets.Set[string]
	// origin has the chart of the document that is being read.
	origin Origin
}

func newReader() *reader { return &reader{crds: map[string]CRD{}, charts: sets.New[string]()} }

// Read returns the release in paths. A path is a file, a folder with all below it, or "-" for stdin.
// It is an error to find neither a CRD nor a chart, or a path without any Kubernetes object.
func Read(paths []string, stdin io.Reader) (Release, error) {
	r := newReader()
	// Everything is loaded before anything is parsed, so that too much is refused quickly.
	inputs := make([][]file, len(paths))
	for i, path := range paths {
		r.folders = nil
		files, err := r.load(path, stdin)
		if err != nil {
			return Release{}, err
		}
		inputs[i] = files
	}
	for i, files := range inputs {
		before := r.objects
		if err := r.parseAll(files); err != nil {
			return Release{}, err
		}
		if r.objects == before {
			return Release{}, fmt.Errorf("%s: found no CustomResourceDefinition, nor any other Kubernetes object", displayName(paths[i]))
		}
	}
	return r.finish()
}

func (r *reader) parseAll(files []file) error {
	for _, f := range files {
		if err := r.parse(f); err != nil {
			// A patch looks like a CRD that is incomplete.
			if kustomization := nearestKustomization(files, f.name); kustomization != "" && errors.Is(err, errIncomplete) {
				return fmt.Errorf("%w. %w", errNotBuilt(kustomization), err)
			}
			return err
		}
		if isKustomization(f.name) && changesCRDs(f.text) {
			return errNotBuilt(f.name)
		}
	}
	return nil
}

func (r *reader) finish() (Release, error) {
	release := Release{
		CRDs:    slices.SortedFunc(maps.Values(r.crds), func(a, b CRD) int { return strings.Compare(a.Name, b.Name) }),
		Objects: r.others,
		Charts:  sets.List(r.charts.Delete("")),
	}
	if len(release.CRDs) == 0 && len(release.Charts) == 0 {
		return Release{}, ErrNoCRD
	}
	return release, nil
}

func displayName(path string) string {
	if path == "-" {
		return "stdin"
	}
	return path
}

func (r *reader) load(path string, stdin io.Reader) ([]file, error) {
	if path == "-" {
		loaded, err := r.loadStream(displayName(path), stdin)
		return []file{loaded}, err
	}
	if strings.Contains(path, "://") {
		return nil, fmt.Errorf("%s: URLs are not fetched: download it, or pipe it to -f -", path)
	}
	f, err := os.Open(path) //nolint:gosec // Reading what the user names is the job.
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return r.loadFolder(path, info)
	}
	loaded, err := r.loadStream(path, f)
	return []file{loaded}, err
}

// loadFolder follows links and skips hidden names, which is what a mounted ConfigMap needs.
func (r *reader) loadFolder(path string, info os.FileInfo) ([]file, error) {
	if slices.ContainsFunc(r.folders, func(seen os.FileInfo) bool { return os.SameFile(seen, info) }) {
		return nil, nil
	}
	r.folders = append(r.folders, info)
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []file
	for _, entry := range entries {
		child := filepath.Join(path, entry.Name())
		if strings.HasPrefix(entry.Name(), ".") || !isManifestOrFolder(child) {
			continue
		}
		found, err := r.load(child, nil)
		if err != nil {
			return nil, err
		}
		files = append(files, found...)
	}
	return files, nil
}

func isManifestOrFolder(path string) bool {
	if slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))) {
		return true
	}
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (r *reader) loadStream(name string, stream io.Reader) (file, error) {
	decoded := yamltext.NewReader(stream)
	var text strings.Builder
	if _, err := io.Copy(&text, io.LimitReader(decoded, int64(MaxBytes-r.used.bytes)+1)); err != nil {
		return file{}, fmt.Errorf("%s: %w", name, err)
	}
	r.used.bytes += text.Len()
	if err := r.used.check(); err != nil {
		return file{}, fmt.Errorf("%s: %w", name, err)
	}
	return file{name: name, text: strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text.String())}, nil
}

func (r *reader) add(crd CRD) error {
	earlier, seen := r.crds[crd.Name]
	if seen && !equality.Semantic.DeepEqual(earlier.Spec, crd.Spec) {
		return fmt.Errorf("%s is defined differently at %s: name only the one that you will apply", crd.Name, earlier.Source)
	}
	if !seen || crd.Part == InTemplates {
		r.crds[crd.Name] = crd
	}
	return nil
}
