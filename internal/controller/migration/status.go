package migration

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/migrate/request"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	"github.com/svm-controller/svm-controller/internal/safetext"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// setPhase is the only way to set a phase or a condition. All conditions follow
// from the phase, so they cannot contradict it or each other.
func setPhase(m *svmv1.StorageVersionMigration, phase svmv1.Phase, reason, message string, now time.Time) {
	at := metav1.NewTime(now).Rfc3339Copy()
	set := func(conditionType string, holds bool) {
		condition := metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: reason, LastTransitionTime: at}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		if holds || conditionType == svmv1.ConditionReady {
			condition.Message = message
		}
		meta.SetStatusCondition(&m.Status.Conditions, condition)
	}
	set(svmv1.ConditionRunning, phase == svmv1.PhaseRunning)
	set(svmv1.ConditionSucceeded, phase == svmv1.PhaseSucceeded)
	set(svmv1.ConditionFailed, phase == svmv1.PhaseFailed)
	set(svmv1.ConditionReady, phase == svmv1.PhaseSucceeded)
	set(svmv1.ConditionReconciling, phase == svmv1.PhasePending || phase == svmv1.PhaseRunning)
	set(svmv1.ConditionStalled, phase == svmv1.PhaseFailed)
	setObservedGeneration(m)

	m.Status.Phase = phase
	m.Status.BlockedBy = blockedBy(m.Status, reason)
	if phase != svmv1.PhaseRunning {
		m.Status.EstimatedCompletionTime = nil
	}
	if phase.Finished() {
		m.Status.CompletionTime = &at
	}
	// A running migration has an assurance once its verdict is recorded, just before the trim.
	if phase != svmv1.PhaseSucceeded && phase != svmv1.PhaseRunning {
		m.Status.Assurance = ""
		m.Status.AssuranceMessage = ""
	}
}

// blockedBy is empty for a wait that ends by itself.
func blockedBy(status svmv1.StorageVersionMigrationStatus, reason string) string {
	const shownReasons = 3
	holdsTrim := func(finding svmv1.ObjectReport) bool { return finding.Reason == migrator.FindingOldVersionInUse }
	switch {
	case reason == svmv1.ReasonObjectsFailed && len(status.Failures) > 0:
		reasons := sets.New[string]()
		for _, failure := range status.Failures {
			reasons.Insert(failure.Reason)
		}
		return reason + ": " + safetext.List(sets.List(reasons), reasons.Len(), shownReasons)
	case status.Phase == svmv1.PhaseFailed, blocked(migrator.Reason(reason)) && reason != svmv1.ReasonSettling:
		return reason
	case status.Phase == svmv1.PhaseSucceeded && slices.ContainsFunc(status.Findings, holdsTrim):
		return migrator.FindingOldVersionInUse
	default:
		return ""
	}
}

// setObservedGeneration says that the status answers the current spec.
func setObservedGeneration(m *svmv1.StorageVersionMigration) {
	m.Status.ObservedGeneration = m.Generation
	for i := range m.Status.Conditions {
		m.Status.Conditions[i].ObservedGeneration = m.Generation
	}
}

// setProgress shows what the engine is doing.
func setProgress(m *svmv1.StorageVersionMigration, progress migrator.Status, now time.Time) {
	request.CopyStatus(&m.Status, progress)
	setActive(m, string(progress.Reason), progress.Message, now)
}

// setActive counts a migration as running once it has a watermark.
func setActive(m *svmv1.StorageVersionMigration, reason, message string, now time.Time) {
	phase := svmv1.PhaseRunning
	if m.Status.ResourceVersion == "" || reason == svmv1.ReasonQueued {
		phase = svmv1.PhasePending
	}
	setPhase(m, phase, reason, message, now)
}

func setSuspended(m *svmv1.StorageVersionMigration, now time.Time) {
	message := "set spec.suspend to false to carry on"
	if m.DeletionTimestamp != nil {
		message = "the migration is being deleted"
	}
	setPhase(m, svmv1.PhaseSuspended, svmv1.ReasonSuspended, message, now)
}

func setDeadlineExceeded(m *svmv1.StorageVersionMigration, now time.Time) {
	reason, message := svmclient.State(m.Status)
	message = fmt.Sprintf("not finished within activeDeadlineSeconds (%d); the last state was %s: %s",
		*m.Spec.ActiveDeadlineSeconds, reason, message)
	setPhase(m, svmv1.PhaseFailed, svmv1.ReasonDeadlineExceeded, message, now)
}

// deadlineOf counts from when the migration last became active. As with a Job, suspending it resets the time.
func deadlineOf(m *svmv1.StorageVersionMigration) (time.Time, bool) {
	active := meta.FindStatusCondition(m.Status.Conditions, svmv1.ConditionReconciling)
	if m.Spec.ActiveDeadlineSeconds == nil || active == nil || active.Status != metav1.ConditionTrue {
		return time.Time{}, false
	}
	return after(active.LastTransitionTime, *m.Spec.ActiveDeadlineSeconds), true
}

func overdue(m *svmv1.StorageVersionMigration, now time.Time) bool {
	deadline, ok := deadlineOf(m)
	return ok && !now.Before(deadline)
}

func expiresAt(m *svmv1.StorageVersionMigration) (time.Time, bool) {
	ttl := m.Spec.TTLSecondsAfterFinished
	finished := m.Status.Phase.Finished() && m.Status.CompletionTime != nil
	if ttl == nil || !finished || m.DeletionTimestamp != nil {
		return time.Time{}, false
	}
	return after(*m.Status.CompletionTime, int64(*ttl)), true
}

// after adds a second, because stored times are rounded down and a limit must never strike early.
func after(stored metav1.Time, seconds int64) time.Time {
	return stored.Add(time.Duration(seconds+1) * time.Second)
}
