package crdcondition

import (
	"encoding/json"
	"strings"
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
		"an older one has succeeded": {crdmodel.MigrationRunning, "svm-controller: the migration m2 is running", began, svmv1.PhaseSucceeded, "", crdmodel.MigrationStopped},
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
			Type: apiextensionsv1.StorageMigrating, Reason: crdmodel.MigrationRunning, Message: "svm-controller: " + state(m), ObservedGeneration: observed,
		}}
		if got, _ := next(d, []*svmv1.StorageVersionMigration{m}); got != want {
			t.Errorf("observedGeneration %d: got %q, want %q", observed, got, want)
		}
	}
}

func TestWhatHoldsAMigrationBackIsShownOnce(t *testing.T) {
	at := func(seconds int64) *metav1.Time { return new(metav1.Unix(seconds, 0)) }
	migration := func(name string, phase svmv1.Phase, blockedBy string, start, end *metav1.Time) *svmv1.StorageVersionMigration {
		return &svmv1.StorageVersionMigration{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: svmv1.StorageVersionMigrationStatus{
			Phase: phase, BlockedBy: blockedBy, StartTime: start, CompletionTime: end,
			Conditions: []metav1.Condition{{Type: svmv1.ConditionReady, Reason: blockedBy}},
		}}
	}
	failed := migration("f", svmv1.PhaseFailed, "ObjectsFailed: WouldPrune", at(10), at(10))
	early := migration("e", svmv1.PhasePending, svmv1.ReasonWaitingForStorageVersion, nil, nil)
	type migrations = []*svmv1.StorageVersionMigration
	for name, c := range map[string]struct {
		migrations       migrations
		created, trimmed int64
		current          bool
		want             string
	}{
		"a failure that was never announced": {migrations: migrations{failed}, want: "f has failed with ObjectsFailed: WouldPrune"},
		"a failure that no longer matters":   {migrations: migrations{failed}, current: true},
		"a failure before a trim":            {migrations: migrations{failed}, trimmed: 11},
		"a failure of a deleted CRD":         {migrations: migrations{failed}, created: 11},
		"a failure before a success":         {migrations: migrations{failed, migration("s", svmv1.PhaseSucceeded, "", at(11), at(11))}},
		"a request before its CRD":           {migrations: migrations{early}, trimmed: 11, want: "e is blocked by WaitingForStorageVersion"},
		"the failure that it waits behind":   {migrations: migrations{early, failed}, want: "f has failed"},
		"a wait":                             {migrations: migrations{failed, migration("w", svmv1.PhasePending, "ServersDisagree", at(11), nil)}, want: "w is blocked by ServersDisagree"},
		"a trim that is held back":           {migrations: migrations{migration("h", svmv1.PhaseSucceeded, "OldVersionInUse", at(10), at(10))}, want: "is blocked by OldVersionInUse"},
	} {
		d := &crdmodel.Definition{}
		d.Metadata.CreationTimestamp = *at(c.created)
		d.Spec.Versions = []crdmodel.Version{{Name: "v1"}, {Name: "v2", Storage: true}}
		if !c.current {
			d.Status.StoredVersions = []string{"v1", "v2"}
		}
		set := func(reason, message string, seconds int64) {
			if err := json.Unmarshal(d.ConditionPatch(reason, message, at(seconds).Time), d); err != nil {
				t.Fatal(err)
			}
		}
		if c.trimmed > 0 {
			set(crdmodel.MigrationSucceeded, "trimmed", c.trimmed)
		}
		reason, message := next(d, c.migrations)
		if (reason == "") != (c.want == "") || !strings.Contains(message, c.want) {
			t.Errorf("%s: got %q, want %q", name, message, c.want)
		}
		if reason == "" {
			continue
		}
		set(reason, message, 20)
		if _, again := next(d, c.migrations); again != "" {
			t.Errorf("%s: %q is followed by %q", name, message, again)
		}
	}
}
