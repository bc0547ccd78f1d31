package model

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhenStoredVersionsIsBelieved(t *testing.T) {
	const (
		list    = `{"f:status":{"f:storedVersions":{}}}`
		outcome = `{"f:status":{"f:storedVersions":{},"f:conditions":{"k:{\"type\":\"StorageMigrating\"}":{"f:reason":{}}}}}`
	)
	for name, c := range map[string]struct{ versions, builtIn, manager, fields, old, trimmedBy string }{
		"never trimmed":             {"v1 v2:storage", "", "kube-apiserver", `{"f:status":{"f:acceptedNames":{}}}`, "", ""},
		"trimmed by us":             {"v1 v2:storage", "", "us", list, "", ""},
		"trimmed by hand":           {"v1 v2:storage", "", "kubectl", list, "", "kubectl"},
		"nothing is left out":       {"v1:stored v2:storage", "", "kubectl", list, "v1", ""},
		"a built-in success":        {"v1 v2:storage", "MigrationSucceeded", "kcm", outcome, "", ""},
		"by hand after a success":   {"v1 v2:storage", "MigrationSucceeded", "kubectl", list, "", "kubectl"},
		"a built-in failure":        {"v1 v2:storage v3", "MigrationFailed", "kcm", outcome, "v1 v3", "kcm"},
		"running after its failure": {"v1 v2:storage", "MigrationRunning", "kcm", outcome, "", "kcm"},
	} {
		typed := define(c.versions)
		typed.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{{Type: apiextensionsv1.StorageMigrating, Reason: c.builtIn}}
		typed.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: c.manager, Subresource: "status", FieldsV1: metav1.NewFieldsV1(c.fields)}}
		d := From(typed)
		if old, by := strings.Join(d.OldStoredVersions(), " "), d.TrimmedByOther("us"); old != c.old || by != c.trimmedBy {
			t.Errorf("%s: %q may be stored, and %q trimmed the list", name, old, by)
		}
	}
}

func TestOurConditionUndoesNothingOfTheBuiltInMigrator(t *testing.T) {
	for builtIn, old := range map[string]string{MigrationSucceeded: "", MigrationFailed: "v1"} {
		for _, reason := range []string{MigrationRunning, MigrationFailed} {
			typed := define("v1 v2:storage")
			typed.Status.Conditions = []Condition{{Type: apiextensionsv1.StorageMigrating, Reason: builtIn}}
			typed.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: builtInManager, Subresource: "status", FieldsV1: metav1.NewFieldsV1(`{"f:status":{"f:storedVersions":{}}}`)}}
			if err := json.Unmarshal(From(typed).ConditionPatch(reason, "", time.Now()), typed); err != nil {
				t.Fatal(err)
			}
			if d := From(typed); strings.Join(d.OldStoredVersions(), " ") != old || d.TrimmedByOther("us") != "" || d.OwnMigration().Reason != reason {
				t.Errorf("%s after its %s: %+v", reason, builtIn, d.Status)
			}
		}
	}
	typed := define("v1:stored v2:storage")
	typed.Status.Conditions = []Condition{{Type: apiextensionsv1.StorageMigrating, Reason: MigrationRunning}}
	if next := From(typed).nextStatus("us", time.Now()); next.Conditions != nil {
		t.Errorf("a trim replaces the condition of its running migration: %+v", next)
	}
}
