package migration

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

func at(seconds int64) time.Time { return time.Unix(1_800_000_000+seconds, 0) }

func newMigration() *svmv1.StorageVersionMigration {
	return &svmv1.StorageVersionMigration{
		TypeMeta:   metav1.TypeMeta{APIVersion: svmv1.SchemeGroupVersion.String(), Kind: svmv1.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: "m", Generation: 1},
	}
}

func TestKstatusFollowsThePhaseAfterAnyOther(t *testing.T) {
	verdicts := map[svmv1.Phase]kstatus.Status{
		svmv1.PhasePending: kstatus.InProgressStatus, svmv1.PhaseRunning: kstatus.InProgressStatus, svmv1.PhaseSuspended: kstatus.InProgressStatus,
		svmv1.PhaseSucceeded: kstatus.CurrentStatus, svmv1.PhaseFailed: kstatus.FailedStatus,
	}
	for earlier := range verdicts {
		for phase, want := range verdicts {
			m := newMigration()
			setPhase(m, earlier, "Earlier", "", at(0))
			m.Generation++
			setPhase(m, phase, "Later", "", at(1))
			object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(m)
			if err != nil {
				t.Fatal(err)
			}
			if got, err := kstatus.Compute(&unstructured.Unstructured{Object: object}); err != nil || got.Status != want {
				t.Errorf("%s after %s gives %+v (%v), want %s", phase, earlier, got, err, want)
			}
		}
	}
}

func TestSuspendingResetsTheDeadline(t *testing.T) {
	m := newMigration()
	m.Spec.ActiveDeadlineSeconds = new(int64(10))
	for _, step := range []struct {
		seconds int64
		suspend bool
		want    svmv1.Phase
	}{
		{0, false, svmv1.PhasePending},
		{9, true, svmv1.PhaseSuspended},
		{100, false, svmv1.PhasePending},
		{110, false, svmv1.PhasePending},
		{111, false, svmv1.PhaseFailed},
		{112, true, svmv1.PhaseFailed},
	} {
		m.Spec.Suspend = step.suspend
		if m = idle(m, "ahead", "", at(step.seconds)); m.Status.Phase != step.want {
			t.Fatalf("at %d s the phase is %s, want %s", step.seconds, m.Status.Phase, step.want)
		}
	}
}

func TestAVoidCheckpointIsDroppedAtOnce(t *testing.T) {
	r := newReporter(store{}, clock.RealClock{}, nil, newMigration())
	r.progress(migrator.Status{Reason: migrator.ReasonRewriting, Watermark: "7", Checkpoint: "saved", Counts: migrator.Counts{Total: 9}})
	if len(r.urgent) > 0 {
		t.Error("the progress of a small migration is urgent")
	}
	r.progress(migrator.Status{Reason: migrator.ReasonResolving})
	if status := r.snapshot().Status; status.Checkpoint != "" || len(r.urgent) == 0 {
		t.Errorf("a crash now would resume from a void checkpoint: %+v", status)
	}
}

func TestRetryWithOtherDemandsStartsOver(t *testing.T) {
	failed := newMigration()
	failed.Status = svmv1.StorageVersionMigrationStatus{Phase: svmv1.PhaseFailed, Checkpoint: "saved"}
	for _, c := range []struct {
		spec svmv1.StorageVersionMigrationSpec
		want string
	}{
		{svmv1.StorageVersionMigrationSpec{Mutation: svmv1.MutationAllow, Subresource: "status"}, "saved"},
		{svmv1.StorageVersionMigrationSpec{Encryption: &svmv1.Encryption{}}, "saved"},
		{svmv1.StorageVersionMigrationSpec{Encryption: &svmv1.Encryption{KeyName: "k3"}}, ""},
	} {
		if got, err := inheritedCheckpoint(&svmv1.StorageVersionMigration{Spec: c.spec}, failed); got != c.want || err != nil {
			t.Errorf("%+v starts from %q (%v), want %q", c.spec, got, err, c.want)
		}
	}
}

func TestAssuranceStaysWhileTheTrimIsPending(t *testing.T) {
	for phase, kept := range map[svmv1.Phase]bool{svmv1.PhaseRunning: true, svmv1.PhaseSucceeded: true, svmv1.PhaseSuspended: false, svmv1.PhaseFailed: false} {
		m := &svmv1.StorageVersionMigration{Status: svmv1.StorageVersionMigrationStatus{Assurance: svmv1.AssuranceAgreed}}
		if setPhase(m, phase, "Reason", "", time.Time{}); (m.Status.Assurance != "") != kept {
			t.Errorf("%s: the assurance is %q", phase, m.Status.Assurance)
		}
	}
}

func TestBlockedBy(t *testing.T) {
	reports := func(reasons ...string) (all []svmv1.ObjectReport) {
		for _, reason := range reasons {
			all = append(all, svmv1.ObjectReport{Reason: reason})
		}
		return all
	}
	for _, c := range []struct {
		phase              svmv1.Phase
		reason             string
		failures, findings []svmv1.ObjectReport
		want               string
	}{
		{phase: svmv1.PhasePending, reason: svmv1.ReasonQueued},
		{phase: svmv1.PhasePending, reason: svmv1.ReasonSettling},
		{phase: svmv1.PhasePending, reason: svmv1.ReasonServersDisagree, want: "ServersDisagree"},
		{phase: svmv1.PhaseRunning, reason: svmv1.ReasonRewriting, failures: reports("Invalid")},
		{phase: svmv1.PhaseFailed, reason: svmv1.ReasonForbidden, want: "Forbidden"},
		{phase: svmv1.PhaseFailed, reason: svmv1.ReasonObjectsFailed, failures: reports("WouldPrune", "WouldPrune"), want: "ObjectsFailed: WouldPrune"},
		{phase: svmv1.PhaseSucceeded, reason: svmv1.ReasonMigrated, findings: reports("Pruned")},
		{phase: svmv1.PhaseSucceeded, reason: svmv1.ReasonMigrated, findings: reports("Pruned", "OldVersionInUse"), want: "OldVersionInUse"},
	} {
		m := &svmv1.StorageVersionMigration{Status: svmv1.StorageVersionMigrationStatus{BlockedBy: "Outage", Failures: c.failures, Findings: c.findings}}
		setPhase(m, c.phase, c.reason, "", time.Now())
		if m.Status.BlockedBy != c.want {
			t.Errorf("%s, %s: got %q, want %q", c.phase, c.reason, m.Status.BlockedBy, c.want)
		}
	}
}
