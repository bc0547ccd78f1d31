package mirror

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func TestMirrored(t *testing.T) {
	then, now := metav1.Unix(1, 0), metav1.Unix(2, 0)
	wasRunning := condition{Type: "Running", Status: "True", Reason: "R", Message: "old", LastTransitionTime: &then}
	other := condition{Type: "Approved", Status: "True"}
	for name, test := range map[string]struct {
		api        API
		apiVersion string
		before     status
		phase      svmv1.Phase
		want       status
	}{
		"pending is not running": {Builtin(), "g/v1alpha1", status{}, svmv1.PhasePending,
			status{[]condition{{Type: "Running", Status: "False", Reason: "R", Message: "m", LastUpdateTime: &now}}, "7"}},
		"progress is no transition, and the resourceVersion is set once": {Builtin(), "g/v1", status{[]condition{wasRunning}, "3"}, svmv1.PhaseRunning,
			status{[]condition{{Type: "Running", Status: "True", Reason: "R", Message: "m", LastTransitionTime: &then}}, "3"}},
		"a verdict ends Running and keeps other conditions": {Builtin(), "g/v1", status{[]condition{other, wasRunning}, "3"}, svmv1.PhaseFailed,
			status{[]condition{
				{Type: "Failed", Status: "True", Reason: "R", Message: "m", LastTransitionTime: &now},
				{Type: "Running", Status: "False", Reason: "R", LastTransitionTime: &now}, other}, "3"}},
		"a legacy verdict stands alone": {Legacy(), "g/v1alpha1", status{Conditions: []condition{wasRunning}}, svmv1.PhaseSucceeded,
			status{Conditions: []condition{{Type: "Succeeded", Status: "True", Reason: "R", Message: "m", LastUpdateTime: &now}}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := &request{TypeMeta: metav1.TypeMeta{APIVersion: test.apiVersion}, Status: test.before}
			news := report{phase: test.phase, reason: "R", message: "m", watermark: "7"}
			r.Status = test.api.mirrored(r, news, now)
			if diff := cmp.Diff(test.want, r.Status); diff != "" {
				t.Error(diff)
			}
			if diff := cmp.Diff(r.Status, test.api.mirrored(r, news, metav1.NewTime(now.Add(time.Hour)))); diff != "" {
				t.Errorf("the same news changed the status:\n%s", diff)
			}
		})
	}
}

func TestLongMessageKeepsItsCounts(t *testing.T) {
	migration := &svmv1.StorageVersionMigration{Status: svmv1.StorageVersionMigrationStatus{
		Phase: svmv1.PhaseFailed, ResourceVersion: "7", Counts: svmv1.Counts{Total: 9, Failed: 1},
		Failures: []svmv1.ObjectReport{{Name: "a", Message: "\x1b[2J" + strings.Repeat("é", maxMessageBytes)}},
	}}
	got := Builtin().mirrored(&request{}, reportOn(migration), metav1.Now()).Conditions[0].Message
	if len(got) > maxMessageBytes || !utf8.ValidString(got) || strings.Contains(got, "\x1b") || !strings.Contains(got, "total=9") {
		t.Errorf("%d bytes: %.200q", len(got), got)
	}
}

func TestMigrationNames(t *testing.T) {
	for length := 1; length < 126; length++ {
		for _, tail := range []string{"b", "bb"} {
			r := &request{ObjectMeta: metav1.ObjectMeta{Name: tail + strings.Repeat(".a", length), UID: "1"}}
			migration := Legacy().migrationFor(r)
			if problems := validation.IsDNS1123Subdomain(migration.Name); len(problems) > 0 {
				t.Fatalf("%s: %v", migration.Name, problems)
			}
			if name, ok := Legacy().servedBy(migration); !ok || name != r.Name {
				t.Fatalf("%s does not serve %s", migration.Name, r.Name)
			}
			migration.Name += "-copy"
			if _, ok := Legacy().servedBy(migration); ok {
				t.Fatalf("a copy serves %s", r.Name)
			}
		}
	}
}
