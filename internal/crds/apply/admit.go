package apply

import (
	"context"
	"errors"
	"slices"

	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// gate allows the kinds of finding whose flags were given.
func (o Options) gate() verdict.Gate {
	given := map[string]bool{
		plan.FlagAllowFieldLoss: o.AllowFieldLoss,
		plan.FlagAllowUnsafe:    o.AllowUnsafe,
		plan.FlagAllowDeletion:  o.AllowDeletion,
		plan.FlagAllowMutation:  o.Migrate.Template.Mutation == svmv1.MutationAllow,
		plan.FlagThroughStatus:  o.Migrate.Template.Subresource != "",
		plan.FlagKeepManagers:   o.Migrate.Template.Subresource != "" && o.keepsManagers(),
		plan.FlagAssume:         o.Migrate.Template.MinAssurance == svmv1.AssuranceAssumed,
	}
	var gate verdict.Gate
	for flag, allowed := range given {
		if allowed {
			gate.Allowed = append(gate.Allowed, plan.KindsAllowedBy(flag)...)
		}
	}
	return gate
}

func (o Options) keepsManagers() bool {
	return o.Migrate.Template.ManagedFields == svmv1.ManagedFieldsKeep
}

// admit puts the plans before the gate, ahead of each stage. It reports whether there is anything to do.
func (c *changer) admit(ctx context.Context, plans []plan.Plan) (proceed bool, _ error) {
	first := !c.confirmed
	if first {
		c.Plans = append([]plan.Plan{}, plans...)
	}
	for _, p := range plans {
		if err := c.crds.observe(p.Name, p.Live); err != nil {
			return false, err
		}
	}
	if err := c.passPlans(ctx, plans); err != nil {
		return false, err
	}
	if !slices.ContainsFunc(plans, func(p plan.Plan) bool { return len(p.Steps) > 0 }) {
		return false, nil
	}
	if first {
		err := c.tryPlans(ctx, plans)
		if err != nil || c.DryRun {
			return false, err
		}
		if err := c.Confirm(plans); err != nil {
			return false, migrate.RefusedError{Err: err}
		}
		c.confirmed = true
	}
	for _, p := range plans {
		if len(p.Losses()) > 0 || p.DropsWebhook {
			c.mayLose.Store(true)
		}
		for _, allowed := range p.Findings() {
			text := p.Name + ": " + allowed.Cause()
			if !first && !slices.Contains(c.Warnings, text) { // The plan that was shown lacks it.
				c.Note("Loses: " + text)
			}
			c.warn(text)
		}
	}
	return true, nil
}

// passPlans returns the refusal of each plan that has one.
func (c *changer) passPlans(ctx context.Context, plans []plan.Plan) error {
	var refusals []error
	for _, p := range plans {
		err := c.gate().Pass("change "+p.Name, p.Findings()...)
		if err == nil && len(p.Losses()) > 0 {
			resource := crdmodel.From(p.Live).Resource("").GroupResource()
			err = c.gate().Pass("save what "+p.Name+" loses", c.folder.judge(ctx, resource, p.Unreadable))
		}
		if len(p.Obstacles) > 0 { // No flag helps, so the run has failed even where the cause is a doubt.
			err = migrate.RefusedError{Err: err}
		}
		refusals = append(refusals, err)
	}
	return errors.Join(refusals...)
}

// admitMove puts the write to an object that names a version before the gate.
func (c *changer) admitMove(ctx context.Context, holders *crdcheck.Holders, holder references.Holder) (crdcheck.WriteTrial, error) {
	trial, err := holders.Try(ctx, holder)
	if err != nil {
		return trial, err
	}
	findings := slices.Clone(trial.Findings)
	if len(trial.Originals) > 0 {
		findings = append(findings, c.folder.judge(ctx, holder.Resource.GroupResource(), false))
	}
	return trial, c.gate().Pass("move its references", findings...)
}
