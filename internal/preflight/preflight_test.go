package preflight

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// define takes words such as "v1:stored v2:storage v3:unserved webhook".
func define(words string) definition {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	for word := range strings.FieldsSeq(words) {
		name, role, _ := strings.Cut(word, ":")
		switch name {
		case "webhook":
			crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter}
		case "cluster":
			crd.Spec.Scope = apiextensionsv1.ClusterScoped
		default:
			crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{Name: name, Served: role != "unserved", Storage: role == "storage"})
		}
		if strings.HasPrefix(role, "stor") {
			crd.Status.StoredVersions = append(crd.Status.StoredVersions, name)
		}
	}
	return definition{crd}
}

func TestVersionFindings(t *testing.T) {
	for _, c := range []struct{ live, next, want string }{
		{"v1:storage", "v1 v2:storage", ""},
		{"v1 v2:storage", "v2:storage", ""},
		{"v1:stored v2:storage", "v1:unserved v2:storage", ""},
		{"v1:stored v2:storage", "v2:storage", "Blocked StoredVersionRemoved"},
		{"v1:storage v2", "v2:storage", "Blocked StorageVersionRemoved"},
		{"v1:stored v2:storage webhook", "v1 v2:storage", "Blocked ConversionRemoved"},
		{"v1:storage", "v2:storage", "Incompatible NoSharedVersion"},
		{"v1:storage", "v1:storage cluster", "Incompatible ImmutableField"},
	} {
		got := ""
		for _, finding := range (upgrade{live: define(c.live), next: define(c.next)}).versionFindings() {
			got += string(finding.Verdict) + " " + finding.Reason
		}
		if got != c.want {
			t.Errorf("%s to %s: got %q, want %q", c.live, c.next, got, c.want)
		}
	}
}

func TestRelabelledByDefault(t *testing.T) {
	for live, want := range map[string]bool{
		"v1:stored v2:storage":         true,
		"v1:unserved v2:storage":       true,
		"v2:storage webhook":           true,
		"v1 v2:storage":                false,
		"v1:stored v2:storage webhook": false,
	} {
		if got := (upgrade{live: define(live)}).relabelledByDefault("v1"); got != want {
			t.Errorf("%s: got %v", live, got)
		}
	}
}

func compileSpec(t *testing.T, spec string) *versionSchema {
	t.Helper()
	crd := define("v1:storage")
	crd.Spec.Versions[0].Schema = &apiextensionsv1.CustomResourceValidation{}
	if err := yaml.Unmarshal([]byte("openAPIV3Schema: {type: object, properties: {spec: {type: object, "+spec+"}}}"), crd.Spec.Versions[0].Schema); err != nil {
		t.Fatal(err)
	}
	compiled, err := crd.compile("v1")
	if err != nil {
		t.Fatal(err)
	}
	return compiled
}

func TestSchemaChanges(t *testing.T) {
	const (
		keep    = "x-kubernetes-preserve-unknown-fields: true, "
		invalid = "would become invalid and can refuse writes: "
	)
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON([]byte(`{"kind": "Widget", "spec": {"size": 11, "word": "private", "tags": ["private", "private"]}}`)); err != nil {
		t.Fatal(err)
	}
	before := compileSpec(t, keep+"properties: {size: {type: integer, maximum: 10}}")
	for name, c := range map[string]struct{ after, want string }{
		"invalid already":   {keep + "properties: {size: {type: integer, maximum: 10}}", ""},
		"required, default": {keep + "required: [mode], properties: {mode: {type: string, default: a}}", ""},
		"immutable":         {keep + "properties: {word: {type: string, x-kubernetes-validations: [{rule: self == oldSelf}]}}", ""},
		"pruned":            {"properties: {size: {type: integer}, word: {type: string}}", "spec.tags is not in the new schema, and would be lost"},
		"required":          {keep + "required: [mode], properties: {mode: {type: string}}", invalid + "spec.mode: Required value"},
		"type":              {keep + "properties: {word: {type: integer}}", invalid + "spec.word must be of type integer"},
		"format":            {keep + "properties: {word: {type: string, format: date}}", invalid + "spec.word must be of type date"},
		"enum":              {keep + "properties: {word: {type: string, enum: [a]}}", invalid + `spec.word: Unsupported value: supported values: "a"`},
		"set":               {keep + "properties: {tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}}", invalid + "spec.tags[*]: Duplicate value"},
		"rule": {
			keep + "properties: {word: {type: string, x-kubernetes-validations: [{rule: size(self) < 3, messageExpression: self}]}}",
			invalid + "spec.word: Invalid value: failed rule: size(self) < 3",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := ""
			for _, p := range (schemaChange{before: before, after: compileSpec(t, c.after)}).newProblems(t.Context(), object) {
				got += p.message
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
