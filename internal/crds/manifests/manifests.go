// Package manifests finds the CustomResourceDefinitions in files, folders and standard input.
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

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/yamltext"
)

// CRD is a definition, and the place where it was found.
type CRD struct {
	*apiextensionsv1.CustomResourceDefinition
	Source string // file:line
	// UnknownFields has a message for each field that a CRD does not have.
	UnknownFields []string
	// Charts names the Helm charts whose templates are anywhere in the input.
	Charts []string
	// Templated means that this CRD is among those templates, and is no hook, so that Helm keeps it as a part of the release.
	Templated bool
}

type file struct {
	name string
	text string
}

type reader struct {
	used    budget
	folders []os.FileInfo
	objects int
	crds    map[string]CRD
	charts  sets.Set[string]
	// chart is that of the document that is being read, or "".
	chart string
}

// Read returns the CRDs in paths, sorted by name. A path is a file, a folder with all below it, or "-" for stdin.
// Other kinds are skipped. It is an error to find no CRD, or a path without any Kubernetes object.
func Read(paths []string, stdin io.Reader) ([]CRD, error) {
	r := &reader{crds: map[string]CRD{}, charts: sets.New[string]()}
	// Everything is loaded before anything is parsed, so that too much is refused quickly.
	inputs := make([][]file, len(paths))
	for i, path := range paths {
		r.folders = nil
		files, err := r.load(path, stdin)
		if err != nil {
			return nil, err
		}
		inputs[i] = files
	}
	for i, files := range inputs {
		before := r.objects
		for _, f := range files {
			if err := r.parse(f); err != nil {
				return nil, err
			}
		}
		if r.objects == before {
			return nil, fmt.Errorf("%s: found no CustomResourceDefinition, nor any other Kubernetes object", displayName(paths[i]))
		}
	}
	if len(r.crds) == 0 {
		return nil, errors.New("found no CustomResourceDefinition in the input " +
			"(helm template leaves out a chart's crds folder without --include-crds)")
	}
	crds := slices.SortedFunc(maps.Values(r.crds), func(a, b CRD) int { return strings.Compare(a.Name, b.Name) })
	charts := sets.List(r.charts.Delete(""))
	for i := range crds {
		crds[i].Charts = charts
	}
	return crds, nil
}

func displayName(path string) string {
	if path == "-" {
		return "stdin"
	}
	return path
}

func (r *reader) load(path string, stdin io.Reader) ([]file, error) {
	if path == "-" {
		return r.loadStream(displayName(path), stdin)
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
	return r.loadStream(path, f)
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

func (r *reader) loadStream(name string, stream io.Reader) ([]file, error) {
	decoded := yamltext.NewReader(stream)
	var text strings.Builder
	if _, err := io.Copy(&text, io.LimitReader(decoded, int64(MaxBytes-r.used.bytes)+1)); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	r.used.bytes += text.Len()
	if err := r.used.check(); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return []file{{name: name, text: text.String()}}, nil
}

func (r *reader) add(crd CRD) error {
	crd.Templated = r.chart != "" && crd.Annotations["helm.sh/hook"] == ""
	earlier, seen := r.crds[crd.Name]
	if seen && !equality.Semantic.DeepEqual(earlier.Spec, crd.Spec) {
		return fmt.Errorf("%s is defined differently at %s: name only the one that you will apply", crd.Name, earlier.Source)
	}
	if !seen || crd.Templated {
		r.crds[crd.Name] = crd
	}
	return nil
}
