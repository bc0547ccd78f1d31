package preflight

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/crd"
)

// define takes words such as "v1:stored v2:storage v3:unserved webhook".
func define(words string) *crd.Definition {
	typed := &apiextensionsv1.CustomResourceDefinition{}
	for word := range strings.FieldsSeq(words) {
		name, role, _ := strings.Cut(word, ":")
		switch name {
		case "webhook":
			typed.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter}
		case "cluster":
			typed.Spec.Scope = apiextensionsv1.ClusterScoped
		default:
			typed.Spec.Versions = append(typed.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{Name: name, Served: role != "unserved", Storage: role == "storage"})
		}
		if strings.HasPrefix(role, "stor") {
			typed.Status.StoredVersions = append(typed.Status.StoredVersions, name)
		}
	}
	return crd.WithSchemas(typed)
}

func TestJudgeVersions(t *testing.T) {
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
		for _, finding := range judgeVersions(crd.Compare(define(c.live), define(c.next))) {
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
		if got := relabelledByDefault(define(live), "v1"); got != want {
			t.Errorf("%s: got %v", live, got)
		}
	}
}

// managedBy takes words such as "helm@v1".
func managedBy(words string) (entries []metav1.ManagedFieldsEntry) {
	for word := range strings.FieldsSeq(words) {
		manager, version, _ := strings.Cut(word, "@")
		entries = append(entries, metav1.ManagedFieldsEntry{Manager: manager, APIVersion: "example.com/" + version})
	}
	return entries
}

func TestJudgeObjects(t *testing.T) {
	const migrate = "kubectl svm migrate widgets"
	for name, c := range map[string]struct {
		live, next, managers string
		listErr              error
		want                 string
	}{
		"nothing against it":   {"v1 v2:storage", "v2:storage", "helm@v2", nil, "Fine:"},
		"a manager that moves": {"v1:stored v2:storage", "v2:storage", "helm@v1", nil, "Blocked: StoredVersionRemoved(0) ManagedFields(1) " + migrate},
		"a manager that stays": {"v1 v2:storage", "v2:storage", "helm@v1", nil, "Blocked: ManagedFields(1) " + migrate + " --managed-fields=Relabel"},
		"no migration helps":   {"v1:storage", "v2:storage", "helm@v1", nil, "Incompatible: NoSharedVersion(1)"},
		"only a webhook knows": {"v1:storage", "v1 v2:storage webhook", "helm@v1", nil, "Fine: NotChecked(0)"},
		"the list broke off":   {"v1:storage", "v1:storage", "helm@v1", errors.New("cut"), "Unknown: NotChecked(0)"},
	} {
		change, report := crd.Compare(define(c.live), define(c.next)), Report{Name: "widgets", Verdict: Fine}
		report.add(judgeVersions(change)...)
		in, object := newInspection(change, report.Verdict == Incompatible), &unstructured.Unstructured{}
		object.SetManagedFields(managedBy(c.managers))
		in.add(t.Context(), change.Live.ReadVersion(), object)
		in.err = c.listErr
		report = judgeObjects(report, in)
		got := string(report.Verdict) + ": "
		for _, finding := range report.Findings {
			got += fmt.Sprintf("%s(%d) ", finding.Reason, finding.Objects)
		}
		if got = strings.TrimSpace(got + report.Command); got != c.want || report.Objects != 1 {
			t.Errorf("%s: got %q of %d objects, want %q", name, got, report.Objects, c.want)
		}
	}
}

func TestJudgeStored(t *testing.T) {
	for _, c := range []struct {
		live, managers string
		needsMigration bool
		want           []OldManager
	}{
		{"v1:storage v2", "helm@v1 argo@v2", false, nil},
		{"v1:stored v2:storage", "helm@v2", true, nil},
		{"v1 v2:storage", "helm@v1 helm@v1 argo@v1", false, []OldManager{{"argo", "v1", 2, false}, {"helm", "v1", 2, false}}},
		{"v1:storage v2:unserved", "helm@v2", false, []OldManager{{"helm", "v2", 2, false}}},
		{"v2:storage", "helm@v1", true, []OldManager{{"helm", "v1", 2, true}}},
	} {
		managers := objectsByManager{}
		managers.add(managedBy(c.managers))
		managers.add(managedBy(c.managers))
		got := judgeStored(define(c.live), 2, managers)
		if diff := cmp.Diff(c.want, got.OldManagers); diff != "" || got.NeedsMigration() != c.needsMigration {
			t.Errorf("%s, written by %s: needs migration is %t\n%s", c.live, c.managers, got.NeedsMigration(), diff)
		}
	}
}

func compileSpec(t *testing.T, spec string) *versionSchema {
	t.Helper()
	d := define("v1:storage")
	d.Spec.Versions[0].Schema = &apiextensionsv1.JSONSchemaProps{}
	if err := yaml.Unmarshal([]byte("{type: object, properties: {spec: {type: object, "+spec+"}}}"), d.Spec.Versions[0].Schema); err != nil {
		t.Fatal(err)
	}
	compiled, err := compile(d, "v1")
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
