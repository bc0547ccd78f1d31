package simulate

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
)

func TestAValueCountsAsCarriedOverOnlyIfShown(t *testing.T) {
	for name, c := range map[string]struct{ before, after, annotation, lost string }{
		"renamed":                      {"{color: blue}", "{shade: blue}", "", ""},
		"moved under its name":         {"{replicas: 1}", "{scale: {replicas: 1}}", "", ""},
		"moved into a list":            {"{name: main}", "{all: [{id: main}]}", "", ""},
		"another field prints alike":   {"{replicas: 1}", "{weight: 1}", "", "spec.replicas"},
		"another is true as well":      {"{paused: true}", "{enabled: true}", "", "spec.paused"},
		"another is empty as well":     {"{note: ''}", "{mode: ''}", "", "spec.note"},
		"another type":                 {"{port: 8080}", "{name: '8080'}", "", "spec.port"},
		"two left, and one arrived":    {"{a: blue, b: blue}", "{c: blue}", "", "spec.b"},
		"part of an annotation":        {"{replicas: 1}", "{}", "v1", "spec.replicas"},
		"part of an annotation's word": {"{color: blue}", "{}", "blueprint", "spec.color"},
		"kept in an annotation":        {"{replicas: 1}", "{}", `{"spec":{"replicas":1}}`, ""},
		"another number is kept":       {"{replicas: 1}", "{}", `{"spec":{"replicas":10}}`, "spec.replicas"},
		"all of an annotation":         {"{color: blue}", "{}", "blue", ""},
	} {
		before, after := &unstructured.Unstructured{}, &unstructured.Unstructured{}
		crdtest.Must(0, yaml.Unmarshal([]byte("{kind: Widget, spec: "+c.before+"}"), before))
		crdtest.Must(0, yaml.Unmarshal([]byte("{kind: Widget, spec: "+c.after+"}"), after))
		after.SetAnnotations(map[string]string{"converted": c.annotation})
		if got := strings.Join(Unaccounted(before, after).Names(), " "); got != c.lost {
			t.Errorf("%s: got %q, want %q", name, got, c.lost)
		}
	}
}
