package crdcondition

import (
	"slices"
	"strings"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// next returns the condition that a CRD with these migrations should get, or "" to leave it. It is a pure function.
func next(d *crdmodel.Definition, migrations []*svmv1.StorageVersionMigration) (reason, message string) {
	migrations = slices.DeleteFunc(slices.Clone(migrations), func(m *svmv1.StorageVersionMigration) bool {
		return m.Spec.DryRun || len(m.Spec.Namespaces) > 0 || m.Status.StartTime == nil
	})
	if at := slices.IndexFunc(migrations, underWay); at >= 0 {
		if !needsAnnouncing(d, migrations[at]) {
			return "", ""
		}
		return crdmodel.MigrationRunning, running(migrations[at])
	}
	own := d.OwnMigration()
	if own == nil || own.Reason != crdmodel.MigrationRunning {
		return "", ""
	}
	for _, m := range migrations {
		if !announces(own.Message, m) {
			continue
		}
		switch m.Status.Phase {
		case svmv1.PhaseSucceeded:
			return crdmodel.MigrationSucceeded, "the migration " + m.Name + " has succeeded"
		case svmv1.PhaseFailed:
			return crdmodel.MigrationFailed, "the migration " + m.Name + " has failed"
		}
	}
	return crdmodel.MigrationStopped, "the migration was suspended or deleted"
}

// needsAnnouncing reports whether the CRD should say that m, which is under way, is running, and does not yet.
func needsAnnouncing(d *crdmodel.Definition, m *svmv1.StorageVersionMigration) bool {
	if d.BuiltInMigrationRuns() || !hasBegun(m) {
		return false
	}
	own := d.OwnMigration()
	if own == nil {
		return true
	}
	trimmed := own.Reason == crdmodel.MigrationSucceeded && own.LastTransitionTime.After(m.Status.StartTime.Time)
	// Older API servers do not keep observedGeneration.
	ofThisGeneration := own.ObservedGeneration == 0 || own.ObservedGeneration == d.Metadata.Generation
	announced := announces(own.Message, m) && ofThisGeneration
	return !trimmed && !announced
}

// announces reports whether a condition's message is m's. A CRD's condition has no other field that can name a migration.
func announces(message string, m *svmv1.StorageVersionMigration) bool {
	return strings.HasSuffix(message, running(m))
}

func running(m *svmv1.StorageVersionMigration) string {
	return "the migration " + m.Name + " is running"
}

func underWay(m *svmv1.StorageVersionMigration) bool {
	return !m.Status.Phase.Finished() && m.Status.Phase != svmv1.PhaseSuspended
}

// hasBegun is false while a migration only waits for its turn, or has nothing left to write.
func hasBegun(m *svmv1.StorageVersionMigration) bool {
	reason, _ := svmclient.State(m.Status)
	return !slices.Contains([]string{"", svmv1.ReasonQueued, svmv1.ReasonResolving, svmv1.ReasonConfirming}, reason)
}
