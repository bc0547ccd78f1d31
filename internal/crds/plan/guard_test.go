package plan

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
		withGuards := guarded(bridge, crdtest.CRD(c.final), nil)
		var versions []string
		for i, v := range withGuards.Spec.Versions {
			if !reflect.DeepEqual(v, bridge.Spec.Versions[i]) {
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
		"{type: object, properties: {a: {type: string, default: 'x\"'}, b: {type: integer, default: 1}, c: {type: boolean, default: false}}}",
		"{type: object, properties: {a: {type: number, default: 1}, b: {type: string, format: duration, default: 1s}}}",
		"{type: object, properties: {spec: {type: object, default: {a: b}, properties: {a: {type: string}}}}}",
		"{type: object, properties: {a: {type: array, items: {x-kubernetes-preserve-unknown-fields: true}}}}",
		"{type: object, properties: {a: {x-kubernetes-int-or-string: true}}}",
	} {
		bridge := crdtest.CRD("v1 v2:storage webhook")
		bridge.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{}
		crdtest.Must(0, yaml.Unmarshal([]byte(schema), bridge.Spec.Versions[0].Schema.OpenAPIV3Schema))
		withGuards := guarded(bridge, crdtest.CRD("v2:storage"), nil)
		if SameCRD(withGuards, bridge) {
			t.Errorf("%s got no guard", schema)
		}
		if errs := slices.Concat(simulate.ValidateCRD(t.Context(), withGuards, nil), simulate.ValidateCRD(t.Context(), frozen(bridge), nil)); len(errs) > 0 {
			t.Errorf("%s: %v", schema, errs)
		}
	}
}

func TestAGuardRefusesOnlyWhatWouldBeLost(t *testing.T) {
	for name, c := range map[string]struct {
		bridge, spec string
		carried      []string
		refused      bool
	}{
		"a field that both have":         {bridge: "v1=ab v2:storage=a", spec: "{a: set}"},
		"one that the storage lacks":     {bridge: "v1=ab v2:storage=a", spec: "{b: set}", refused: true},
		"its default":                    {bridge: "v1=aB v2:storage=a", spec: "{a: set}"},
		"another value than its default": {bridge: "v1=aB v2:storage=a", spec: "{B: set}", refused: true},
		"one that the webhook carries":   {bridge: "v1=ab v2:storage=x webhook", spec: "{a: set}", carried: []string{"spec.a"}},
		"one that it was not seen to":    {bridge: "v1=ab v2:storage=x webhook", spec: "{b: set}", carried: []string{"spec.a"}, refused: true},
	} {
		bridge := guarded(crdtest.CRD(c.bridge), crdtest.CRD("v2:storage"), c.carried)
		object := &unstructured.Unstructured{}
		crdtest.Must(0, yaml.Unmarshal([]byte("{apiVersion: example.com/v1, kind: Widget, spec: "+c.spec+"}"), object))
		if refusals := simulate.New(crdmodel.WithSchemas(bridge), nil).Refusals(t.Context(), object); len(refusals) > 0 != c.refused {
			t.Errorf("%s: got %v", name, refusals)
		}
	}
}

func TestABridgeAsksNoInjectorForAnotherWebhooksCA(t *testing.T) {
	const inject = "cert-manager.io/inject-ca-from"
	for bridge, want := range map[string]bool{"v1 v2:storage webhook:new": true, "v1 v2:storage webhook:old": false} {
		release := crdtest.CRD("v2:storage webhook:new")
		release.Annotations = map[string]string{inject: "ns/new", "bundle": "2"}
		got := withMetadataOf(release, crdtest.CRD(bridge)).Annotations
		if got["bundle"] != "2" || (got[inject] != "") != want {
			t.Errorf("%s: got %v", bridge, got)
		}
	}
}
