package manifests

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func release() string { return string(must(os.ReadFile("testdata/release.yaml"))) }

func readText(text string) ([]CRD, error) {
	read, err := Read([]string{"-"}, strings.NewReader(text))
	return read.CRDs, err
}

func TestEveryFormGivesTheSameCRD(t *testing.T) {
	clean := release()
	want := must(readText(clean))
	if len(want) != 1 || want[0].Source != "stdin:10" || !want[0].Spec.Versions[1].Served || want[0].Spec.Versions[1].Schema.OpenAPIV3Schema.Type != "object" {
		t.Fatalf("got %+v", want)
	}
	object := string(must(json.MarshalIndent(want[0].CustomResourceDefinition, "", "\t")))
	const other = `{"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "\ud83d\ude00 \/"}}`
	for name, text := range map[string]string{
		"CRLF":                         strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                           strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":                          "\uFEFF" + clean,
		"joined files with BOM":        "\uFEFF" + clean + "\uFEFF" + clean,
		"UTF-16":                       must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
		"directive and end":            "%YAML 1.1\n" + clean + "...\n",
		"helm's pull notice":           "Pulled: chart:1.0\nDigest: sha256:00\n" + clean,
		"comments and empty documents": "# a\n---\n---\n# b\n\n---\n" + clean + "---\n",
		"UTF-16 JSON":                  must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(object)),
		"flow style":                   "---\n" + strings.Replace(object, `"kind":`, "kind:", 1),
		"JSON and a comment":           object + "\n# end\n",
		"JSON":                         object,
		"JSON stream":                  other + "\n" + object,
		"JSON documents":               other + "\n---\n" + object,
		"JSON array":                   "[" + other + "," + object + "]",
		"List":                         `{"kind": "List", "items": [` + other + "," + object + "]}",
		"YAML List":                    "kind: List\nitems:\n- " + string(must(json.Marshal(want[0].CustomResourceDefinition))),
		"typed list":                   `{"kind": "CustomResourceDefinitionList", "items": [` + strings.Replace(object, `"kind": "CustomResourceDefinition",`, "", 1) + "]}",
	} {
		t.Run(name, func(t *testing.T) {
			got, err := readText(text)
			if err != nil || len(got) != 1 {
				t.Fatalf("got %d CRDs, error %v", len(got), err)
			}
			if diff := cmp.Diff(want[0].Spec, got[0].Spec); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestBadInputNamesItsPlaceAndCause(t *testing.T) {
	clean := release()
	edit := func(from, to string) string { return strings.Replace(clean, from, to, 1) }
	for name, c := range map[string]struct{ text, want string }{
		"empty":               {"", "stdin: found no CustomResourceDefinition"},
		"error page":          {"404: Not Found\n", "stdin: found no CustomResourceDefinition"},
		"other kinds only":    {"apiVersion: v1\nkind: Secret\n", "found no CustomResourceDefinition in the input"},
		"bad character":       {edit("scope: Namespaced", "scope: @Namespaced"), "stdin:17: found character that cannot start any token"},
		"template":            {edit("  scope: Namespaced", "  scope: Namespaced\n  {{- if .Values.x }}"), "pipe the output of helm template"},
		"no separator":        {edit("--- # Source: chart/crds/widgets.yaml\n", ""), `stdin:9: "apiVersion" appears twice`},
		"outdented":           {" kind: Secret\nkind: Pod\n", "more follows the end of the document"},
		"wrong type":          {edit("served: true", "served: [1]"), "stdin:10: json: cannot unmarshal array"},
		"cut short":           {clean[:strings.Index(clean, "    - name: v2")], "must have one storage version, and has 0"},
		"old API":             {edit("apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"), "accepts only apiextensions.k8s.io/v1"},
		"misspelt kind":       {edit("CustomResourceDefinition", "CustomResourceDefinitions"), `kind "CustomResourceDefinitions"`},
		"two definitions":     {clean + edit("maximum: 10", "maximum: 9"), "widgets.example.com is defined differently at stdin:10"},
		"broken JSON":         {"{\n\"kind\": \"List\",\n\"items\": [}\n", "stdin:2: did not find expected node content"},
		"a stream cut short":  {"{}\n{\"kind\": ", "more follows the end of the document"},
		"a place in a stream": {"{\n}\n\n{\"kind\": 1}", "stdin:4: json: cannot unmarshal number"},
		"alias of itself":     {"a: &a [*a]\n", "contains itself"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := readText(c.text); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("#\n", len(p))), nil }

func TestTooMuchIsRefused(t *testing.T) {
	nested := "a0: &a0 [x, x]\n"
	for i := 1; i < 80; i++ {
		nested += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	wide := "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a, ", 100) + "]\n"
	repeated := func(before, item string, n int, after string) io.Reader {
		return strings.NewReader(before + strings.Repeat(item, n) + after)
	}
	const crd = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": `
	for name, input := range map[string]io.Reader{
		"endless": endless{}, "nested aliases": strings.NewReader(nested), "wide aliases": strings.NewReader(wide),
		"a flat list":     repeated("", "- a\n", 4<<20, ""),
		"a flow list":     repeated("[", "a,", 1<<20, "]"),
		"a JSON list":     repeated("[", "0,", 1<<20, "0]"),
		"JSON values":     repeated("", "0 ", 1<<20, ""),
		"empty documents": repeated("", "---\n", 1<<20, ""),
		"one long scalar": repeated("a: ", "x", 17<<20, ""),
		"many schemas":    repeated(crd+"[", "{},", 60_000, "{}]}"),
		"a long CRD":      repeated(crd+`"`, "x", 4<<20, `"}`),
	} {
		if _, err := Read([]string{"-"}, input); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestFolders(t *testing.T) {
	root := folderWith(t, map[string]string{
		"..data/widgets.yaml":  release(),
		"sub/deep/Gadgets.YML": strings.ReplaceAll(release(), "widget", "gadget"),
		"._widgets.yaml":       "\x00\x05",
		"README.md":            "a: b: c",
		"values.yaml":          "replicas: 1",
	})
	if err := errors.Join(os.Symlink("..data/widgets.yaml", filepath.Join(root, "widgets.yaml")), os.Symlink("..", filepath.Join(root, "sub", "loop"))); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, crd := range must(Read([]string{root}, nil)).CRDs {
		got = append(got, crd.Name)
	}
	if diff := cmp.Diff([]string{"gadgets.example.com", "widgets.example.com"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestAMisspeltFieldIsNamed(t *testing.T) {
	got := must(readText(strings.Replace(release(), "maximum: 10", "maximun: 10", 1)))[0].UnknownFields
	if len(got) == 0 || !strings.HasSuffix(got[0], `.maximun"`) {
		t.Errorf("got %q", got)
	}
}
