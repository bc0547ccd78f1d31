// Package deploy tests what a release holds. No kubelet runs here, so manifests go to a real API
// server, and the image's programs run as processes, with the arguments and identity of their Pods.
package deploy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMain(m *testing.M) {
	code := m.Run()
	built.remove()
	os.Exit(code)
}

// must takes the results of a call and returns its value: must(os.ReadFile(path))(t).
func must[V any](value V, err error) func(*testing.T) V {
	return func(t *testing.T) V {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func repoPath(t *testing.T, path string) string {
	t.Helper()
	return must(harness.RepoPath(filepath.FromSlash(path)))(t)
}

func repoFile(t *testing.T, path string) string {
	t.Helper()
	return string(must(os.ReadFile(repoPath(t, path)))(t))
}

// run returns a program's standard output. An error includes its standard error.
func run(program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, stdout, &stderr)
	}
	return string(stdout), nil
}

func helm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	return run(harness.Tool(t, "helm", "kubernetes-helm=4.2.0"), args...)
}

func kustomize(t *testing.T, folder string) string {
	t.Helper()
	kubectl := must(harness.KubernetesBinary(t.Context(), "kubectl"))(t)
	return must(run(kubectl, "kustomize", repoPath(t, folder)))(t)
}

// manifests holds objects by "Kind/name".
type manifests map[string]*unstructured.Unstructured

func parse(t *testing.T, text string) manifests {
	t.Helper()
	objects := manifests{}
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096)
	for {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return objects
		} else if err != nil {
			t.Fatal(err)
		}
		if object.Object != nil {
			objects[object.GetKind()+"/"+object.GetName()] = object
		}
	}
}

// typed returns one of the objects as its Go type, and fails on a field that the type lacks.
func typed[O any](t *testing.T, objects manifests, key string) *O {
	t.Helper()
	if objects[key] == nil {
		t.Fatalf("there is no %s", key)
	}
	var object O
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(objects[key].Object, &object, true); err != nil {
		t.Fatal(err)
	}
	return &object
}
