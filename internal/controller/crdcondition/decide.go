package crdcondition

import (
	"cmp"
	"slices"
	"strings"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// next returns the condition that a CRD with these migrations should get, or "" to leave it. It is a pure function.
func next(d *crdmodel.Definition, migrations []*svmv1.StorageVersionMigration) (reason, message string) {
	own := d.OwnMigration()
	migrations = slices.DeleteFunc(slices.Clone(migrations), func(m *svmv1.StorageVersionMigration) bool {
		return m.Spec.DryRun || len(m.Spec.Namespaces) > 0 || m.Status.StartTime == nil
	})
	if at := slices.IndexFunc(migrations, underWay); at >= 0 {
		m := migrations[at]
		trimmed := own != nil && own.Reason == crdmodel.MigrationSucceeded && own.LastTransitionTime.After(m.Status.StartTime.Time)
		// Older API servers do not keep observedGeneration.
		shown := own != nil && strings.HasSuffix(own.Message, running(m)) && cmp.Or(own.ObservedGeneration, d.Metadata.Generation) == d.Metadata.Generation
		if d.BuiltInMigrationRuns() || trimmed || shown || !hasBegun(m) {
			return "", ""
		}
		return crdmodel.MigrationRunning, running(m)
	}
	if own == nil || own.Reason != crdmodel.MigrationRunning {
		return "", ""
	}
	for _, m := range migrations {
		switch ours := strings.HasSuffix(own.Message, running(m)); {
		case ours && m.Status.Phase == svmv1.PhaseSucceeded:
			return crdmodel.MigrationSucceeded, "the migration " + m.Name + " has succeeded"
		case ours && m.Status.Phase == svmv1.PhaseFailed:
			return crdmodel.MigrationFailed, "the migration " + m.Name + " has failed"
		}
	}
	return crdmodel.MigrationStopped, "the migration was suspended or deleted"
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
