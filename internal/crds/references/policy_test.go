package references

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/crds/crdtest"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

func policyOf(text string) Policy {
	return crdtest.Must(PoliciesIn(crdtest.Must(yaml.YAMLToJSON([]byte(text)))))[0]
}

func rule(versions, operations, resources string) string {
	return "{apiGroups: [example.com], apiVersions: [" + versions + "], operations: [" + operations + "], resources: [" + resources + "]}"
}

func constraints(rules ...string) string {
	return "spec: {matchConstraints: {resourceRules: [" + strings.Join(rules, ", ") + "]}}"
}

func causes(breaks []Break) string {
	var all []string
	for _, broken := range breaks {
		all = append(all, broken.Cause)
	}
	return strings.Join(all, "; ")
}

func TestBreaks(t *testing.T) {
	const gone, unserved, onlyV1 = "v2:storage", "v1:unserved v2:storage", "has a rule that names only v1"
	old, all := rule("v1", "CREATE", "widgets"), rule("'*'", "'*'", "widgets")
	with := func(more string) string {
		return "spec: {matchConstraints: {resourceRules: [" + all + "]}, " + more + "}"
	}
	for name, c := range map[string]struct{ policy, next, want string }{
		"only the old version":         {constraints(old), gone, onlyV1},
		"both":                         {constraints(rule("v1, v2", "CREATE", "widgets")), gone, ""},
		"any":                          {constraints(all), gone, ""},
		"a rule for each":              {constraints(old, rule("v2", "'*'", "'*'")), gone, ""},
		"but for another operation":    {constraints(old, rule("v2", "UPDATE", "widgets")), gone, onlyV1},
		"or only for some names":       {constraints(old, strings.Replace(all, "{", "{resourceNames: [a], ", 1)), gone, onlyV1},
		"a subresource":                {constraints(all, rule("v1", "UPDATE", "widgets/status")), gone, onlyV1},
		"every resource":               {constraints(rule("v1", "DELETE", "'*/*'")), gone, onlyV1},
		"another resource":             {constraints(rule("v1", "CREATE", "gadgets")), gone, ""},
		"another scope":                {constraints(strings.Replace(old, "{", "{scope: Cluster, ", 1)), gone, ""},
		"one that is broken already":   {constraints(rule("v0", "CREATE", "widgets")), gone, ""},
		"a version that is not served": {constraints(old), unserved, ""},
		"the same, matched exactly":    {"webhooks: [{matchPolicy: Exact, rules: [" + old + "]}]", unserved, onlyV1},
		"a webhook":                    {"webhooks: [{rules: [" + old + "]}]", gone, onlyV1},
		"a binding":                    {"spec: {matchResources: {resourceRules: [" + old + "]}}", gone, onlyV1},
		"an exclusion":                 {"spec: {matchResources: {excludeResourceRules: [" + old + "]}}", gone, "has an exclusion that names only v1"},
		"parameters":                   {with("paramKind: {apiVersion: example.com/v1, kind: Widget}"), unserved, "reads its parameters in v1"},
		"those of another kind":        {with("paramKind: {apiVersion: example.com/v1, kind: Gadget}"), gone, ""},
		"an expression":                {with(`matchConditions: [{expression: "object.apiVersion == 'example.com/v1'"}]`), gone, "has an expression that names only v1"},
		"one that knows both":          {with(`validations: [{expression: "x in ['example.com/v1', 'example.com/v2']"}]`), gone, ""},
	} {
		if got := causes(policyOf(c.policy).Breaks(crdtest.Define("v1 v2:storage"), crdtest.Define(c.next))); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestDangles(t *testing.T) {
	crd := crdtest.Define("v2:storage")
	group := []*crdmodel.Definition{crd, crdtest.Define("v1:storage")}
	for policy, dangles := range map[string]bool{
		constraints(rule("v1", "CREATE", "widgets")):                                       true,
		constraints(rule("v0", "CREATE", "'*'")):                                           true,
		constraints(rule("v1", "CREATE", "'*'")):                                           false,
		constraints(rule("v1", "CREATE", "widgets"), rule("v2", "CREATE", "'*'")):          false,
		constraints(strings.Replace(rule("v1", "CREATE", "'*'"), "example.com", "'*'", 1)): false,
	} {
		if got := policyOf(policy).Dangles(crd, group); len(got) > 0 != dangles {
			t.Errorf("%s: got %v", policy, got)
		}
	}
}

// A new release of the API types may bring another field that names a version.
func TestTheTableHasEveryBuiltInField(t *testing.T) {
	// These have a version of something else than an API, or are a migration's own business.
	known := sets.New(
		"ManagedFieldsEntry.apiVersion", "ObjectFieldSelector.apiVersion", "DeviceAttribute.version", "DeviceAttribute.versions",
		"APIGroup.versions", "APIVersions.versions", "APIResource.version", "GroupVersionForDiscovery.version",
		"GroupVersionForDiscovery.groupVersion", "APIResourceList.groupVersion", "TypeMeta.apiVersion", "Subject.apiVersion")
	for _, place := range places() {
		known.Insert(place.fields...)
	}
	found, seen := sets.New[string](), sets.New[reflect.Type]()
	var walk func(reflect.Type)
	walk = func(goType reflect.Type) {
		if seen.Has(goType) {
			return
		}
		seen.Insert(goType)
		switch goType.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			walk(goType.Elem())
		case reflect.Struct:
			for field := range goType.Fields() {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				if slices.Contains([]string{"apiVersion", "apiVersions", "version", "versions", "groupVersion"}, name) {
					found.Insert(goType.Name() + "." + name)
				}
				walk(field.Type)
			}
		}
	}
	for _, goType := range scheme.Scheme.AllKnownTypes() {
		walk(goType)
	}
	if differs := found.SymmetricDifference(known); differs.Len() > 0 {
		t.Errorf("the table and the API types differ in %v", sets.List(differs))
	}
}
