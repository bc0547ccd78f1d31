package manifests

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func folderWith(t *testing.T, files map[string]string) string {
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

const webhookPatch = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: system, name: hook}}}
`

func kubebuilderFolder() map[string]string {
	return map[string]string{
		"crd/bases/widgets.yaml":   strings.ReplaceAll(release(), "served: yes", "served: true"), // kustomize reads YAML 1.2.
		"crd/patches/webhook.yaml": webhookPatch,
		"crd/kustomization.yaml":   "resources: [bases/widgets.yaml]\npatches: [{path: patches/webhook.yaml}]\n",
		"kustomization.yaml":       "resources: [crd]\nlabels: [{pairs: {app: shop}}]\n",
	}
}

func TestAKustomizationIsBuilt(t *testing.T) {
	utf16 := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	for name, save := range map[string]func(string) string{
		"clean":  func(text string) string { return text },
		"CRLF":   func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"CR":     func(text string) string { return strings.ReplaceAll(text, "\n", "\r") },
		"BOM":    func(text string) string { return "\uFEFF" + text },
		"UTF-16": func(text string) string { return must(utf16.String(text)) },
	} {
		files := kubebuilderFolder()
		for path, text := range files {
			files[path] = save(text)
		}
		built, err := Build(folderWith(t, files))
		if err != nil || len(built.CRDs) != 1 || len(built.Objects) != 1 {
			t.Fatalf("%s: got %v, %v", name, built, err)
		}
		crd := built.CRDs[0]
		if crd.Spec.Conversion.Webhook == nil || crd.Labels["app"] != "shop" || !strings.HasSuffix(crd.Source, "widgets.yaml:10") {
			t.Errorf("%s: got %+v at %s", name, crd.CustomResourceDefinition, crd.Source)
		}
	}
}

func TestFilesThatNeedKustomizeSaySo(t *testing.T) {
	inline := "resources: [a.yaml]\npatches: [{target: {kind: CustomResourceDefinition}, patch: '[]'}]\n"
	for name, c := range map[string]struct {
		files   map[string]string
		refused bool
	}{
		"a patch file":             {kubebuilderFolder(), true},
		"a patch in the text":      {map[string]string{"a.yaml": release(), "kustomization.yaml": inline}, true},
		"only a list of the files": {map[string]string{"a.yaml": release(), "kustomization.yaml": "resources: [a.yaml] # CustomResourceDefinition"}, false},
	} {
		_, err := Read([]string{folderWith(t, c.files)}, nil)
		if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), "use -k ") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAKustomizationFetchesNothing(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was fetched", r.URL) }))
	defer server.Close()
	url := server.URL + "/org/repo?token=private"
	plugin := "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, Path: '" + url + "'}"
	for _, kustomization := range []string{
		"resources: ['%s']", "Resources: ['%s']", "bases: ['%s']", "components: ['%s']", "crds: ['%s']", "configurations: ['%s']",
		"transformers: ['%s']", "generators: ['%s']", "openapi: {path: '%s'}", "patches: [{path: '%s'}]", "patchesStrategicMerge: ['%s']",
		"patchesJson6902: [{path: '%s'}]", "replacements: [{path: '%s'}]", "configMapGenerator: [{name: a, files: ['key=%s']}]",
		"secretGenerator: [{name: a, env: '%s'}]", "resources: [inner]", "transformers: [plugin.yaml]", "transformers: [\"" + plugin + "\"]",
	} {
		_, err := Build(folderWith(t, map[string]string{
			"kustomization.yaml":       strings.Replace(kustomization, "%s", url, 1),
			"inner/kustomization.yaml": "resources: ['" + url + "']",
			"plugin.yaml":              plugin,
		}))
		if !strings.Contains(fmt.Sprint(err), "nothing is fetched") || strings.Contains(err.Error(), "private") {
			t.Errorf("%s: got %v", kustomization, err)
		}
	}
	for _, name := range []string{"git@example.com:org/repo", "github.com/org/repo", "ssh://example.com/a/b", "git::HTTPS://example.com/a/b"} {
		if !isRemote(name) {
			t.Errorf("%s passes for a local name", name)
		}
	}
}

func TestAKustomizationIsHeldToTheLimits(t *testing.T) {
	nested := "a0: &a0 [x, x]\n"
	for i := 1; i < 80; i++ {
		nested += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	const oneFile = "resources: [a.yaml]"
	for name, files := range map[string]map[string]string{
		"aliases in a file":  {"kustomization.yaml": oneFile, "a.yaml": nested},
		"and a repeated key": {"kustomization.yaml": oneFile, "a.yaml": nested + "a0: again"},
		"aliases in a patch": {"kustomization.yaml": fmt.Sprintf("patches: [{patch: %q}]", nested)},
		"many objects":       {"kustomization.yaml": oneFile, "a.yaml": strings.Repeat("---\n{\"kind\": \"Pod\"}\n", maxKustomizedObjects+1)},
	} {
		if _, err := Build(folderWith(t, files)); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestWhereInAChartEachManifestIs(t *testing.T) {
	const pod = "{kind: Pod, metadata: {annotations: {%s: a}}}\n"
	text := "---\n# Source: shop/crds/all.yaml\n---\n" + fmt.Sprintf(pod, "a") + "---\n" + fmt.Sprintf(pod, "a") +
		"---\n# Source: shop/charts/db/templates/a.yaml\n" + fmt.Sprintf(pod, "a") +
		"---\n# Source: shop/templates/b.yaml\n" + fmt.Sprintf(pod, hookAnnotation) + "---\n" + fmt.Sprintf(pod, "a")
	var got []string
	for _, object := range must(Read([]string{"-"}, strings.NewReader(text))).Objects {
		got = append(got, object.Chart+"/"+string(object.Part))
	}
	if want := "shop/crds shop/crds shop/templates shop/hooks /"; strings.Join(got, " ") != want {
		t.Errorf("got %q", got)
	}
}
