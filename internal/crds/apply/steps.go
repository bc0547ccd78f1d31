package apply

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/migrate"
)

// takeStage takes the earliest stage of the plans, for all CRDs together, and returns its number.
func (c *changer) takeStage(ctx context.Context, plans []plan.Plan) (int, error) {
	stage, due := earliestStage(plans)
	if err := c.saveOriginals(ctx, due); err != nil {
		return stage, refusef("the originals could not be saved: %w", err)
	}
	if !c.Changed && c.saved.Load() { // A run that is killed prints no result.
		c.Note("Saving the originals in " + c.originals.Location())
	}
	c.Changed = true
	ctx, stop := c.crds.watch(ctx)
	defer stop()
	for len(due) > 0 {
		now, rest := nextSteps(due)
		if err := c.takeFirstSteps(ctx, now); err != nil {
			return stage, cmp.Or(context.Cause(ctx), err)
		}
		due = rest
	}
	return stage, nil
}

// earliestStage returns the plans that have a step in the earliest stage, with only the steps of that stage.
func earliestStage(plans []plan.Plan) (stage int, due []plan.Plan) {
	stage = plan.LastStage
	for _, p := range plans {
		if len(p.Steps) > 0 {
			stage = min(stage, p.Steps[0].Stage)
		}
	}
	for _, p := range plans {
		p.Steps = slices.DeleteFunc(slices.Clone(p.Steps), func(step plan.Step) bool { return step.Stage != stage })
		if len(p.Steps) > 0 {
			due = append(due, p)
		}
	}
	return stage, due
}

// nextSteps returns the plans whose first step comes next, and what is left of all plans after that.
// All CRDs are written before any is migrated, so that they settle together.
func nextSteps(plans []plan.Plan) (now, rest []plan.Plan) {
	order := []plan.Action{plan.RemoveValues, plan.ApplyBridge, plan.Apply, plan.MoveReferences, plan.Migrate}
	earliest := slices.MinFunc(plans, func(a, b plan.Plan) int {
		return cmp.Compare(slices.Index(order, a.Steps[0].Action), slices.Index(order, b.Steps[0].Action))
	})
	for _, p := range plans {
		if p.Steps[0].Action == earliest.Steps[0].Action {
			now = append(now, p)
			p.Steps = p.Steps[1:]
		}
		if len(p.Steps) > 0 {
			rest = append(rest, p)
		}
	}
	return now, rest
}

// takeFirstSteps takes the first step of each plan. They all have the same action.
func (c *changer) takeFirstSteps(ctx context.Context, plans []plan.Plan) error {
	for _, p := range plans {
		c.Note(p.Name + ": " + p.Steps[0].Changes)
	}
	switch plans[0].Steps[0].Action {
	case plan.RemoveValues:
		return each(plans, func(p plan.Plan) error { return c.removeValues(ctx, p) })
	case plan.Migrate:
		return c.migrate(ctx, plans)
	case plan.MoveReferences:
		for _, p := range plans { // One record can name several CRDs, so these take turns.
			if err := c.references.Move(ctx, p.Steps[0].Move, c.safeguards()); err != nil {
				return migrate.RefusedError{Err: err}
			}
		}
		return nil
	default:
		return each(plans, func(p plan.Plan) error { return c.crds.write(ctx, p.Steps[0].CRD) })
	}
}

func (c *changer) safeguards() references.Safeguards {
	holders := c.cluster.Holders()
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
			c.warn(allowed.Cause())
		}
		return trial.Through, nil
	}
	return references.Safeguards{Admit: admit, Save: c.save}
}
