package plan

import (
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
)

func TestGuardedVersions(t *testing.T) {
	for name, c := range map[string]struct{ bridge, final, want string }{
		"one schema":                   {"v1=a v2:storage=a", "v2:storage=a", ""},
		"the new version only adds":    {"v1=a v2:storage=ab", "v2:storage=ab", ""},
		"the old version has more":     {"v1=ab v2:storage=a", "v2:storage=a", "v1"},
		"behind a webhook":             {"v1=a v2:storage=x webhook", "v2:storage=x", "v1"},
		"it stays, as in the release":  {"v1=ab v2:storage=a", "v1=ab v2:storage=a", ""},
		"it stays, and is to be kept":  {"v1=ab v2:storage=a", "v1=ab v2=a v3:storage=ab", "v1"},
		"it stays, behind its webhook": {"v1=a v2:storage=x webhook", "v1=a v2=x v3:storage=x webhook", ""},
	} {
		bridge := crdtest.CRD(c.bridge)
		withGuards := guarded(bridge, crdtest.CRD(c.final))
		var versions []string
		for _, v := range crdmodel.WithSchemas(withGuards).Spec.Versions {
			if len(v.Schema.XValidations) > 0 {
				versions = append(versions, v.Name)
			}
		}
		if got := strings.Join(versions, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if !SameCRD(WithoutGuards(withGuards), bridge) || !SameCRD(WithoutGuards(frozen(bridge)), bridge) {
			t.Errorf("%s: the guards cannot be taken out again", name)
		}
	}
}

func TestTheServerAcceptsOurGuards(t *testing.T) {
	for _, schema := range []string{
		"{type: object, x-kubernetes-preserve-unknown-fields: true}",
		"{type: object, properties: {spec: {x-kubernetes-preserve-unknown-fields: true}}}",
		"{type: object, properties: {status: {type: object, default: {}, properties: {a: {type: string}}}, metadata: {type: object}}}",
		"{type: object, properties: {rules: {type: array, items: {type: string}}, data: {type: object, additionalProperties: {type: string}}}}",
		"{type: object, properties: {my-field: {type: string}, namespace: {type: string}}}",
		"{type: object, properties: {'a b': {type: string}}}",
	} {
		bridge := crdtest.CRD("v1 v2:storage webhook")
		bridge.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{}
		crdtest.Must(0, yaml.Unmarshal([]byte(schema), bridge.Spec.Versions[0].Schema.OpenAPIV3Schema))
		withGuards := guarded(bridge, crdtest.CRD("v2:storage"))
		if SameCRD(withGuards, bridge) {
			t.Errorf("%s got no guard", schema)
		}
		if errs := slices.Concat(simulate.ValidateCRD(t.Context(), withGuards, nil), simulate.ValidateCRD(t.Context(), frozen(bridge), nil)); len(errs) > 0 {
			t.Errorf("%s: %v", schema, errs)
		}
	}
}
