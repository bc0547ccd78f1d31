package apply

import (
	"cmp"
	"context"
	"slices"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// migrationError says that not every object could be migrated.
type migrationError struct{ error }

func (e migrationError) Unwrap() error { return e.error }

// migrate takes the first step of each plan, which is a migration.
func (c *changer) migrate(ctx context.Context, plans []plan.Plan) error {
	options := c.Migrate
	options.Template.Pruning = svmv1.PruningRefuse
	if c.AllowFieldLoss {
		options.Template.Pruning = svmv1.PruningAllow
	}
	if c.keepsManagers() {
		options.Template.ManagedFields = svmv1.ManagedFieldsAuto
	}
	migrations, err := c.runMigrations(ctx, plans, options)
	if err == nil && c.keepsManagers() && migrations.AnyFailed() {
		// All entries that can move have done so. Only those of the objects that were refused are kept.
		failed := func(m migrate.Migration) bool { return m.Phase == svmv1.PhaseFailed }
		again := slices.DeleteFunc(slices.Clone(plans), func(p plan.Plan) bool {
			return !slices.ContainsFunc(migrations, func(m migrate.Migration) bool { return m.Resource == p.Name && failed(m) })
		})
		options.Template.ManagedFields = svmv1.ManagedFieldsKeep
		var second migrate.Migrations
		second, err = c.runMigrations(ctx, again, options)
		migrations = append(slices.DeleteFunc(migrations, failed), second...)
	}
	c.Migrations = append(c.Migrations, migrations...)
	if err != nil {
		return err
	}
	return judgeMigrations(migrations, c.AllowFieldLoss)
}

func (c *changer) runMigrations(ctx context.Context, plans []plan.Plan, options migrate.Options) (migrate.Migrations, error) {
	for _, p := range plans {
		spec := options.Template
		if p.Steps[0].Relabel && spec.ManagedFields != svmv1.ManagedFieldsKeep {
			spec.ManagedFields = svmv1.ManagedFieldsRelabel
		}
		resource := selection.Resource{
			Name:      p.Name,
			GVR:       crdmodel.From(p.Live).Resource(""),
			Custom:    true,
			Untrimmed: true,
		}
		options.Migrations = append(options.Migrations, migrate.Plan([]selection.Resource{resource}, selection.Keys{}, spec)...)
	}
	result, err := migrate.Run(ctx, c.clients, options)
	result.DiscardResumeFile()
	return result.Migrations, cmp.Or(err, context.Cause(ctx))
}

// judgeMigrations returns a migrationError unless the next step may be taken.
func judgeMigrations(migrations migrate.Migrations, allowFieldLoss bool) error {
	var why string
	switch {
	case slices.ContainsFunc(migrations, wouldPrune) && !allowFieldLoss:
		why = "some objects would lose fields, and were left as they are. Add --allow-field-loss, which saves the originals and goes on"
	case migrations.AnyFailed() || !migrations.AllFinished():
		why = "not every object was migrated"
	case slices.ContainsFunc(migrations, heldBackTrim):
		why = "status.storedVersions was not trimmed, since a manager still applies a field that only an old version has"
	default:
		return nil
	}
	return migrationError{error: refusef("%s", why)}
}

func heldBackTrim(migration migrate.Migration) bool {
	return hasReason(migration.Findings, writer.ReasonOldVersionInUse)
}

func wouldPrune(migration migrate.Migration) bool {
	return hasReason(migration.Failures, writer.ReasonWouldPrune)
}

func hasReason(reports []svmv1.ObjectReport, reason string) bool {
	return slices.ContainsFunc(reports, func(report svmv1.ObjectReport) bool { return report.Reason == reason })
}
