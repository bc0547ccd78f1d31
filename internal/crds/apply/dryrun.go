package apply

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/migrate"
)

// tryPlans makes a dry run of every step that can have one, so that permissions and admission stop a bundle before it has begun.
func (c *changer) tryPlans(ctx context.Context, plans []plan.Plan) error {
	holders := c.cluster.Holders()
	var mu sync.Mutex
	failures := map[string]error{}
	_ = each(plans, func(p plan.Plan) error { // All are tried, so that one run names every cause.
		err := c.tryPlan(ctx, p)
		if err == nil {
			err = c.tryMoves(ctx, holders, p, plans)
		}
		mu.Lock()
		defer mu.Unlock()
		failures[p.Name] = err
		return nil
	})
	var errs []error
	for _, p := range plans {
		errs = append(errs, failures[p.Name])
	}
	return errors.Join(errs...)
}

func (c *changer) tryPlan(ctx context.Context, p plan.Plan) error {
	for _, step := range p.Steps {
		var err error
		switch {
		case step.CRD != nil && p.Live != nil:
			err = c.crds.tryWrite(ctx, plan.WithStoredVersions(p.Live, step.CRD))
		case step.CRD != nil:
			err = c.crds.tryWrite(ctx, step.CRD)
		case step.Action == plan.RemoveValues:
			err = c.tryRemoval(ctx, p, step.Removal)
		case step.Action == plan.MoveReferences:
			if err := step.Move.TryConversions(ctx); err != nil {
				return migrate.RefusedError{Err: err}
			}
		}
		if err != nil {
			return err
		}
	}
	return c.tryMigration(ctx, p)
}

func (c *changer) tryMigration(ctx context.Context, p plan.Plan) error {
	if !p.Migrates() || p.Unreadable || plan.IsFrozen(p.Live) {
		return nil
	}
	findings, err := c.cluster.TryMigration(ctx, p, c.Migrate.Template.Subresource)
	if err != nil {
		return refusef("%s: a dry run of its migration failed: %w", p.Name, err)
	}
	if err := c.gate().Pass("migrate "+p.Name, findings...); err != nil {
		return err
	}
	for _, allowed := range findings {
		if allowed.Kind == plan.KindManagersKept { // The migration itself reports the other kinds.
			c.mayLose.Store(true)
			c.warn(p.Name + ": " + allowed.Cause())
		}
	}
	return nil
}

// tryMoves passes over the objects that are migrated too, whose writes have been tried as such.
func (c *changer) tryMoves(ctx context.Context, holders *crdcheck.Holders, p plan.Plan, all []plan.Plan) error {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, step := range p.Steps {
		for _, holder := range step.Move.Holders() {
			migratesIt := func(other plan.Plan) bool {
				return other.Name == holder.Resource.GroupResource().String() && other.Migrates()
			}
			if slices.ContainsFunc(all, migratesIt) {
				continue
			}
			group.Go(func() error {
				_, err := c.admitMove(ctx, holders, holder)
				if err != nil && !holder.IsGone(err) {
					return refusef("%s: %w", holder, err)
				}
				return nil
			})
		}
	}
	return group.Wait()
}
