package migration

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	"github.com/svm-controller/svm-controller/internal/safetext"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

const (
	requestTimeout  = 15 * time.Second
	maxEventMessage = 1024
)

// Client is the part of svmclient.Client that the controller uses.
type Client interface {
	Get(context.Context, string, metav1.GetOptions) (*svmv1.StorageVersionMigration, error)
	UpdateStatus(context.Context, *svmv1.StorageVersionMigration, metav1.UpdateOptions) (*svmv1.StorageVersionMigration, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// store makes every request about a migration. Each write has a precondition,
// so an outdated copy never overwrites a newer one.
type store struct {
	client Client
	events record.EventRecorder
}

// find reads a migration from the API server, and returns nil if there is none.
func (s store) find(ctx context.Context, name string) (*svmv1.StorageVersionMigration, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, nil
	}
	m, err := s.client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return m, err
}

// update stores a status if it differs from m's, and returns the stored migration.
func (s store) update(
	ctx context.Context,
	m *svmv1.StorageVersionMigration,
	status svmv1.StorageVersionMigrationStatus,
) (*svmv1.StorageVersionMigration, error) {
	if equality.Semantic.DeepEqual(m.Status, status) {
		return m, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	next := *m
	next.Status = status
	next.ManagedFields = nil // the server keeps its own
	stored, err := s.client.UpdateStatus(ctx, &next, metav1.UpdateOptions{})
	if err != nil {
		return nil, err
	}
	s.recordTransition(ctx, m.Status, stored)
	return stored, nil
}

func (s store) delete(ctx context.Context, m *svmv1.StorageVersionMigration) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return ignoreOutdated(s.client.Delete(ctx, m.Name, *metav1.NewPreconditionDeleteOptions(string(m.UID))))
}

// ignoreOutdated drops the errors of a write from an old copy. The informer will bring the new one.
func ignoreOutdated(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// recordTransition logs a transition and records an Event. Only what was stored
// is recorded, so a short migration costs one Event.
func (s store) recordTransition(ctx context.Context, before svmv1.StorageVersionMigrationStatus, m *svmv1.StorageVersionMigration) {
	previous, _ := svmclient.State(before)
	reason, message := svmclient.State(m.Status)
	phase := m.Status.Phase
	if phase == before.Phase && reason == previous {
		return
	}
	klog.FromContext(ctx).Info("Migration changed state", "resource", m.Spec.Resource.GroupResource().String(),
		"phase", phase, "reason", reason, "message", message)

	if phase.Finished() && !m.Spec.DryRun {
		s.recordChanges(m)
	}
	began := phase == svmv1.PhaseRunning && before.Phase != phase && reason != svmv1.ReasonConfirming
	stopped := phase == svmv1.PhaseSucceeded || phase == svmv1.PhaseSuspended
	message = safetext.Clip(message, maxEventMessage)
	switch {
	case phase == svmv1.PhaseFailed, reason == svmv1.ReasonOutage:
		s.events.Event(m, corev1.EventTypeWarning, reason, message)
	case began, stopped, blocked(migrator.Reason(reason)):
		s.events.Event(m, corev1.EventTypeNormal, reason, message)
	}
}

// recordChanges warns of what the writes did to objects. A success would otherwise be only a Normal Event.
func (s store) recordChanges(m *svmv1.StorageVersionMigration) {
	saved := ""
	if m.Status.Backup != "" {
		saved = "; the originals are saved in " + m.Status.Backup
	}
	warn := func(reason, message string) {
		s.events.Event(m, corev1.EventTypeWarning, reason, safetext.Clip(message, maxEventMessage))
	}
	counts := m.Status.Counts
	// Counts begin again when a migration starts over, and the copies stay.
	if counts.Pruned > 0 {
		warn(migrator.FindingPruned, safetext.Counted(counts.Pruned, "object")+" lost values to pruning"+saved)
	} else if counts.Mutated == 0 && saved != "" {
		warn(migrator.FindingPruned, "objects may have lost values before the migration started over"+saved)
	}
	if counts.Mutated > 0 {
		warn(migrator.FindingMutated, "admission changed "+safetext.Counted(counts.Mutated, "object")+saved)
	}
	for _, finding := range m.Status.Findings {
		if finding.Reason == migrator.FindingOldVersionInUse {
			warn(finding.Reason, "storedVersions keeps the old version: "+finding.Message)
			break
		}
	}
}

// blocked reports whether a migration waits for something that its user may need to act on.
func blocked(reason migrator.Reason) bool {
	return reason.Waiting() && reason != migrator.ReasonQueued
}
