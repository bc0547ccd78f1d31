package simulate

import (
	"fmt"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
)

func TestRefusalsQuoteNoValue(t *testing.T) {
	item := &unstructured.Unstructured{}
	crdtest.Must(0, item.UnmarshalJSON([]byte(`{"apiVersion": "example.com/v1", "kind": "Widget", "spec": {"word": "private", "tags": ["private", "private"]}}`)))
	const rule = "properties: {word: {type: string, x-kubernetes-validations: [{rule: %s}]}}"
	for name, c := range map[string]struct{ spec, want string }{
		"required, default": {"required: [mode], properties: {mode: {type: string, default: a}}", ""},
		"immutable":         {fmt.Sprintf(rule, "self == oldSelf"), ""},
		"required":          {"required: [mode], properties: {mode: {type: string}}", "spec.mode: Required value"},
		"type":              {"properties: {word: {type: integer}}", "spec.word must be of type integer"},
		"format":            {"properties: {word: {type: string, format: date}}", "spec.word must be of type date"},
		"enum":              {"properties: {word: {type: string, enum: [a]}}", `spec.word: Unsupported value: supported values: "a"`},
		"set":               {"properties: {tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}}", "spec.tags[*]: Duplicate value"},
		"rule":              {fmt.Sprintf(rule, "size(self) < 3, messageExpression: self"), "spec.word: Invalid value: failed rule: size(self) < 3"},
		"a rule that fails": {fmt.Sprintf(rule, `"{'a': true}[self]"`), "spec.word: Invalid value: cannot evaluate rule: {'a': true}[self]"},
	} {
		d := crdtest.Define("v1:storage")
		d.Spec.Versions[0].Schema = &apiextensionsv1.JSONSchemaProps{}
		crdtest.Must(0, yaml.Unmarshal([]byte("{type: object, properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true, "+c.spec+"}}}"), d.Spec.Versions[0].Schema))
		var texts []string
		for reason := range New(d, nil).Refusals(t.Context(), item) {
			texts = append(texts, reason.Text)
		}
		if got := strings.Join(texts, "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
