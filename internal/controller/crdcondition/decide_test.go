package crdcondition

import (
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func TestNext(t *testing.T) {
	const ours, began = "svm-controller: the migration m is running", 100
	for name, c := range map[string]struct {
		reason, message string
		setAt           int64
		phase           svmv1.Phase
		doing, want     string
	}{
		"it begins":                  {"", "", 0, svmv1.PhaseRunning, svmv1.ReasonRewriting, crdmodel.MigrationRunning},
		"it is queued":               {"", "", 0, svmv1.PhasePending, svmv1.ReasonQueued, ""},
		"it goes on":                 {crdmodel.MigrationRunning, ours, began, svmv1.PhaseRunning, svmv1.ReasonConfirming, ""},
		"it has trimmed":             {crdmodel.MigrationSucceeded, "svm-controller: ", began + 1, svmv1.PhaseRunning, svmv1.ReasonRewriting, ""},
		"an earlier one has":         {crdmodel.MigrationSucceeded, "svm-controller: ", began, svmv1.PhaseRunning, svmv1.ReasonRewriting, crdmodel.MigrationRunning},
		"it succeeds":                {crdmodel.MigrationRunning, ours, began, svmv1.PhaseSucceeded, "", crdmodel.MigrationSucceeded},
		"it fails":                   {crdmodel.MigrationRunning, ours, began, svmv1.PhaseFailed, "", crdmodel.MigrationFailed},
		"it is suspended":            {crdmodel.MigrationRunning, ours, began, svmv1.PhaseSuspended, "", crdmodel.MigrationStopped},
		"an older one has succeeded": {crdmodel.MigrationRunning, ours + " too", began, svmv1.PhaseSucceeded, "", crdmodel.MigrationStopped},
		"the built-in one runs":      {crdmodel.MigrationRunning, "Migration m is running", 0, svmv1.PhaseRunning, svmv1.ReasonRewriting, ""},
		"and outlasts ours":          {crdmodel.MigrationRunning, "Migration m is running", 0, svmv1.PhaseSucceeded, "", ""},
	} {
		d := &crdmodel.Definition{}
		d.Status.Conditions = []crdmodel.Condition{{Type: apiextensionsv1.StorageMigrating, Reason: c.reason, Message: c.message, LastTransitionTime: metav1.Unix(c.setAt, 0)}}
		m := &svmv1.StorageVersionMigration{ObjectMeta: metav1.ObjectMeta{Name: "m"}, Status: svmv1.StorageVersionMigrationStatus{
			Phase: c.phase, StartTime: &metav1.Time{Time: time.Unix(began, 0)}, Conditions: []metav1.Condition{{Type: svmv1.ConditionReady, Reason: c.doing}},
		}}
		if got, _ := next(d, []*svmv1.StorageVersionMigration{m}); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestARunningConditionIsRenewedOnlyForANewGeneration(t *testing.T) {
	m := &svmv1.StorageVersionMigration{ObjectMeta: metav1.ObjectMeta{Name: "m"}, Status: svmv1.StorageVersionMigrationStatus{
		Phase: svmv1.PhaseRunning, StartTime: &metav1.Time{}, Conditions: []metav1.Condition{{Type: svmv1.ConditionReady, Reason: svmv1.ReasonRewriting}},
	}}
	const notKept = 0
	for observed, want := range map[int64]string{notKept: "", 1: crdmodel.MigrationRunning, 2: ""} {
		d := &crdmodel.Definition{}
		d.Metadata.Generation = 2
		d.Status.Conditions = []crdmodel.Condition{{
			Type: apiextensionsv1.StorageMigrating, Reason: crdmodel.MigrationRunning, Message: "svm-controller: " + running(m), ObservedGeneration: observed,
		}}
		if got, _ := next(d, []*svmv1.StorageVersionMigration{m}); got != want {
			t.Errorf("observedGeneration %d: got %q, want %q", observed, got, want)
		}
	}
}
