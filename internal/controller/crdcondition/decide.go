package crdcondition

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// next returns the condition that a CRD with these migrations should get, or "" to leave it. It is a pure function.
// A message names only reasons, since more users may read a CRD than its objects' names.
func next(d *crdmodel.Definition, migrations []*svmv1.StorageVersionMigration) (reason, message string) {
	if d.BuiltInMigrationRuns() {
		return "", ""
	}
	migrations = slices.DeleteFunc(slices.Clone(migrations), func(m *svmv1.StorageVersionMigration) bool {
		return m.Spec.DryRun || len(m.Spec.Namespaces) > 0
	})
	if at := slices.IndexFunc(migrations, underWay); at >= 0 {
		if !hasBegun(migrations[at]) || hasTrimmedSince(d, migrations[at].Status.StartTime) {
			return "", ""
		}
		return unlessShown(d, crdmodel.MigrationRunning, state(migrations[at]))
	}
	if last := lastFinished(migrations); last != nil && holdsBack(d, last) {
		reason, message = outcome(last)
		return unlessShown(d, reason, message)
	}
	if at := slices.IndexFunc(migrations, awaitsVersion); at >= 0 {
		return unlessShown(d, crdmodel.MigrationRunning, state(migrations[at]))
	}
	own := d.OwnMigration()
	if own == nil || own.Reason != crdmodel.MigrationRunning {
		return "", ""
	}
	for _, m := range migrations {
		if m.Status.Phase.Finished() && announces(own.Message, m) {
			return outcome(m)
		}
	}
	return crdmodel.MigrationStopped, "the migration was suspended or deleted"
}

// unlessShown returns "" if the CRD has this condition already.
func unlessShown(d *crdmodel.Definition, reason, message string) (string, string) {
	own := d.OwnMigration()
	if own == nil || own.Reason != reason || !strings.Contains(own.Message, message) {
		return reason, message
	}
	// Older API servers do not keep observedGeneration.
	ofOlderGeneration := own.ObservedGeneration != 0 && own.ObservedGeneration != d.Metadata.Generation
	if reason == crdmodel.MigrationRunning && ofOlderGeneration {
		return reason, message
	}
	return "", ""
}

func hasTrimmedSince(d *crdmodel.Definition, since *metav1.Time) bool {
	own := d.OwnMigration()
	return own != nil && own.Reason == crdmodel.MigrationSucceeded && own.LastTransitionTime.After(since.Time)
}

// holdsBack reports whether a finished migration is why the CRD still has old stored versions.
// It may have ended too quickly to be announced.
func holdsBack(d *crdmodel.Definition, m *svmv1.StorageVersionMigration) bool {
	ofAnEarlierCRD := m.Status.CompletionTime.Before(&d.Metadata.CreationTimestamp)
	if m.Status.BlockedBy == "" || len(d.OldStoredVersions()) == 0 || ofAnEarlierCRD {
		return false
	}
	own := d.OwnMigration()
	isShown := own != nil && strings.Contains(own.Message, subject(m)+" has ")
	return isShown || !hasTrimmedSince(d, m.Status.CompletionTime)
}

func lastFinished(migrations []*svmv1.StorageVersionMigration) (last *svmv1.StorageVersionMigration) {
	for _, m := range migrations {
		if m.Status.CompletionTime == nil {
			continue
		}
		tie := last != nil && last.Status.CompletionTime.Equal(m.Status.CompletionTime)
		if last == nil || last.Status.CompletionTime.Before(m.Status.CompletionTime) || tie && last.Name < m.Name {
			last = m
		}
	}
	return last
}

// announces reports whether a condition's message is m's. A CRD's condition has no other field that can name a migration.
func announces(message string, m *svmv1.StorageVersionMigration) bool {
	return strings.Contains(message, subject(m)+" is ")
}

func subject(m *svmv1.StorageVersionMigration) string { return "the migration " + m.Name }

func state(m *svmv1.StorageVersionMigration) string {
	if m.Status.BlockedBy != "" {
		return subject(m) + " is blocked by " + m.Status.BlockedBy
	}
	return subject(m) + " is running"
}

func outcome(m *svmv1.StorageVersionMigration) (reason, message string) {
	switch {
	case m.Status.Phase == svmv1.PhaseFailed:
		reason, _ := svmclient.State(m.Status)
		return crdmodel.MigrationFailed, subject(m) + " has failed with " + cmp.Or(m.Status.BlockedBy, reason)
	case m.Status.BlockedBy != "":
		return crdmodel.MigrationSucceeded, subject(m) + " has succeeded, but the trim of storedVersions is blocked by " + m.Status.BlockedBy
	default:
		return crdmodel.MigrationSucceeded, subject(m) + " has succeeded"
	}
}

func underWay(m *svmv1.StorageVersionMigration) bool {
	stopped := m.Status.Phase.Finished() || m.Status.Phase == svmv1.PhaseSuspended
	return m.Status.StartTime != nil && !stopped && !awaitsVersion(m)
}

func awaitsVersion(m *svmv1.StorageVersionMigration) bool {
	return m.Status.BlockedBy == svmv1.ReasonWaitingForStorageVersion
}

// hasBegun is false while a migration only waits for its turn, or has nothing left to write.
func hasBegun(m *svmv1.StorageVersionMigration) bool {
	reason, _ := svmclient.State(m.Status)
	return !slices.Contains([]string{"", svmv1.ReasonQueued, svmv1.ReasonResolving, svmv1.ReasonConfirming}, reason)
}
