package simulate

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
)

func TestRemovalOfWrongTypes(t *testing.T) {
	for _, c := range []struct{ schema, value, left, removed string }{
		{"{type: number}", "1", "1", ""},
		{"{type: integer}", "1.5", "null", "spec"},
		{"{x-kubernetes-int-or-string: true}", "a", "a", ""},
		{"{x-kubernetes-preserve-unknown-fields: true}", "[true]", "[true]", ""},
		{"{type: array, items: {type: object}}", "[a]", "null", "spec"},
		{"{type: array, items: {type: object, properties: {a: {type: string}}}}", "[{a: 1}, {a: b}]", "[{}, {a: b}]", "spec[*].a"},
		{"{type: object, additionalProperties: {type: boolean}}", "{private: 1, b: true}", "{b: true}", "spec.*"},
	} {
		d := crdtest.Define("v1:storage")
		crdtest.Must(0, yaml.Unmarshal([]byte("{type: object, properties: {spec: "+c.schema+"}}"), d.Spec.Versions[0].Schema))
		parse := func(spec string) *unstructured.Unstructured {
			object := &unstructured.Unstructured{}
			crdtest.Must(0, yaml.Unmarshal([]byte("{kind: Widget, spec: "+spec+"}"), object))
			return object
		}
		object, next := parse(c.value), New(d, nil)
		removed := strings.Join(NewRemoval(next, next).From(object), " ")
		if left := string(crdtest.Must(yaml.Marshal(object.Object["spec"]))); removed != c.removed || left != string(crdtest.Must(yaml.Marshal(parse(c.left).Object["spec"]))) {
			t.Errorf("%s as %s: removed %q, and left %s", c.value, c.schema, removed, left)
		}
	}
}
