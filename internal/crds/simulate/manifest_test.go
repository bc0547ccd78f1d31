package simulate

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// typedWebhook renames size to replicas, and fills in zero values as one that decodes into Go structs does.
func typedWebhook(_ context.Context, item *unstructured.Unstructured, _ string) (*unstructured.Unstructured, error) {
	size, _, _ := unstructured.NestedInt64(item.Object, "spec", "size")
	converted := &unstructured.Unstructured{}
	return converted, converted.UnmarshalJSON(fmt.Appendf(nil,
		`{"apiVersion": "example.com/v2", "kind": "Widget", "spec": {"replicas": %d}, "status": {}}`, size))
}

func TestARecordedManifestKeepsItsMeaning(t *testing.T) {
	const plain, three, five = "{type: integer}", "{type: integer, default: 3}", "{type: integer, default: 5}"
	for name, c := range map[string]struct{ old, new, spec, want string }{
		"a value":                         {"size: " + three, "replicas: " + plain, "{size: 7}", `{"spec":{"replicas":7}}`},
		"a zero that was set":             {"size: " + three, "replicas: " + three, "{size: 0}", `{"spec":{"replicas":0}}`},
		"a default that only v1 has":      {"size: " + three, "replicas: " + plain, "{}", `{"spec":{"replicas":3}}`},
		"one that differs":                {"size: " + three, "replicas: " + five, "{}", `{"spec":{"replicas":3}}`},
		"one that both have":              {"size: " + three, "replicas: " + three, "{}", `{"spec":{}}`},
		"a zero that the webhook made up": {"size: " + plain, "replicas: " + plain, "{other: 1}", `{}`},
		"and that is not the default":     {"size: " + plain, "replicas: " + five, "{other: 1}", `{"spec":{"replicas":0}}`},
		"no webhook, and other defaults":  {"size: " + three, "size: " + five, "{}", `{"spec":{"size":3}}`},
		"no webhook, and the same":        {"size: " + three, "size: " + three, "{}", `{"spec":{}}`},
	} {
		crd := crdtest.CRD("v1 v2:storage")
		if strings.HasPrefix(c.new, "replicas") {
			crd = crdtest.CRD("v1 v2:storage webhook")
		}
		for i, fields := range []string{c.old, c.new} {
			schema := &apiextensionsv1.JSONSchemaProps{}
			crdtest.Must(0, yaml.Unmarshal([]byte("{type: object, properties: {spec: {type: object, properties: {"+fields+"}}}}"), schema))
			crd.Spec.Versions[i].Schema.OpenAPIV3Schema = schema
		}
		manifest := &unstructured.Unstructured{}
		crdtest.Must(0, yaml.Unmarshal([]byte("{apiVersion: example.com/v1, kind: Widget, spec: "+c.spec+"}"), manifest))
		converted := crdtest.Must(New(crdmodel.WithSchemas(crd), typedWebhook).ManifestsTo("v2")(t.Context(), manifest))
		if got := string(crdtest.Must(json.Marshal(Body(converted)))); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
