package apply

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// TakeStage takes the earliest stage of the plans, for all CRDs together, and returns its number.
func (c *Changer) TakeStage(ctx context.Context, plans []crdcheck.Plan) (stage int, err error) {
	stage = crdcheck.LastStage
	for _, p := range plans {
		if len(p.Steps) > 0 {
			stage = min(stage, p.Steps[0].Stage)
		}
	}
	var due []crdcheck.Plan
	for _, p := range plans {
		p.Steps = slices.DeleteFunc(slices.Clone(p.Steps), func(s crdcheck.Step) bool { return s.Stage != stage })
		if len(p.Steps) > 0 {
			due = append(due, p)
		}
	}
	if err := c.saveOriginals(ctx, due); err != nil {
		return stage, Refusef("the originals could not be saved: %w", err)
	}
	if !c.Changed && c.saved.Load() { // A run that is killed prints no result.
		c.Note("Saving the originals in " + c.originals.Location())
	}
	c.Changed = true
	ctx, stop := c.crds.watch(ctx)
	defer stop()
	for len(due) > 0 && err == nil {
		due, err = c.takeNextSteps(ctx, due)
	}
	if err != nil && ctx.Err() != nil {
		return stage, context.Cause(ctx)
	}
	return stage, err
}

// takeNextSteps takes the first step of each plan whose turn it is, and returns what is left. All
// CRDs are written before any is migrated, so that they settle together.
func (c *Changer) takeNextSteps(ctx context.Context, plans []crdcheck.Plan) (rest []crdcheck.Plan, _ error) {
	order := []crdcheck.Action{crdcheck.RemoveValues, crdcheck.ApplyBridge, crdcheck.Apply, crdcheck.Migrate, crdcheck.MoveReferences}
	action := slices.MinFunc(plans, func(a, b crdcheck.Plan) int {
		return slices.Index(order, a.Steps[0].Action) - slices.Index(order, b.Steps[0].Action)
	}).Steps[0].Action
	var due []crdcheck.Plan
	for _, p := range plans {
		if p.Steps[0].Action == action {
			c.Note(p.Name + ": " + p.Steps[0].Changes)
			due, p.Steps = append(due, p), p.Steps[1:]
		}
		if len(p.Steps) > 0 {
			rest = append(rest, p)
		}
	}
	switch action {
	case crdcheck.RemoveValues:
		return rest, each(due, func(p crdcheck.Plan) error { return c.removeValues(ctx, p) })
	case crdcheck.Migrate:
		return rest, c.migrate(ctx, due)
	case crdcheck.MoveReferences:
		for _, p := range due { // One record can name several CRDs.
			if err := c.references.Move(ctx, p.Steps[0].Move, c.safeguards()); err != nil {
				return nil, migrate.RefusedError{Err: err}
			}
		}
		return rest, nil
	default:
		return rest, each(due, func(p crdcheck.Plan) error { return c.crds.write(ctx, p.Steps[0].CRD, false) })
	}
}

func (c *Changer) safeguards() references.Safeguards {
	holders := c.Cluster.Holders()
	admit := func(ctx context.Context, holder references.Holder) (schema.GroupVersionResource, error) {
		trial, err := c.admitMove(ctx, holders, holder)
		if err != nil {
			return trial.Through, err
		}
		for _, original := range trial.Originals {
			c.mayLose.Store(true)
			if err := c.save(ctx, original); err != nil {
				return trial.Through, err
			}
		}
		for _, allowed := range trial.Findings {
			c.Warn(Describe(allowed))
		}
		return trial.Through, nil
	}
	return references.Safeguards{Admit: admit, Save: c.save}
}

// MigrationError says that not every object could be migrated.
type MigrationError struct{ error }

func (e MigrationError) Unwrap() error { return e.error }

func (c *Changer) migrate(ctx context.Context, plans []crdcheck.Plan) error {
	o := c.Migrate
	o.Template.Pruning = svmv1.PruningRefuse
	if c.AllowFieldLoss {
		o.Template.Pruning = svmv1.PruningAllow
	}
	for _, p := range plans {
		spec := o.Template
		if p.Steps[0].Relabel {
			spec.ManagedFields = svmv1.ManagedFieldsRelabel
		}
		resource := selection.Resource{Name: p.Name, GVR: crdmodel.From(p.Live).Resource(""), Custom: true, Untrimmed: true}
		o.Migrations = append(o.Migrations, migrate.Plan([]selection.Resource{resource}, selection.Keys{}, spec)...)
	}
	result, err := migrate.Run(ctx, c.clients, o)
	result.DiscardResumeFile()
	c.Migrations = append(c.Migrations, result.Migrations...)
	switch {
	case err != nil:
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case slices.ContainsFunc(result.Migrations, wouldPrune) && !c.AllowFieldLoss:
		return MigrationError{Refusef("some objects would lose fields, and were left as they are. Add --allow-field-loss, which saves the originals and goes on")}
	case result.Migrations.AnyFailed() || !result.Migrations.AllFinished():
		return MigrationError{Refusef("not every object was migrated")}
	case slices.ContainsFunc(result.Migrations, heldBackTrim):
		return MigrationError{Refusef("status.storedVersions was not trimmed, since a manager still applies a field that only an old version has")}
	}
	return nil
}

func heldBackTrim(m migrate.Migration) bool {
	return slices.ContainsFunc(m.Findings, func(finding svmv1.ObjectReport) bool { return finding.Reason == writer.ReasonOldVersionInUse })
}

func wouldPrune(m migrate.Migration) bool {
	return slices.ContainsFunc(m.Failures, func(failure svmv1.ObjectReport) bool { return failure.Reason == writer.ReasonWouldPrune })
}
