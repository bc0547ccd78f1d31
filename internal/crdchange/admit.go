package crdchange

import (
	"context"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/preflight"
)

// Admit is the one gate before a stage. It reports whether there is anything to do.
func (c *Changer) Admit(ctx context.Context, plans []preflight.Plan) (proceed bool, _ error) {
	first := c.Plans == nil
	if first {
		c.Plans = append([]preflight.Plan{}, plans...)
	}
	var obstacles, losses []string
	for _, p := range plans {
		if err := c.crds.observe(p.Name, p.Live); err != nil {
			return false, err
		}
		obstacles, losses = append(obstacles, prefixed(p.Name, p.Obstacles)...), append(losses, prefixed(p.Name, p.Losses())...)
	}
	switch {
	case len(obstacles) > 0:
		return false, Refusef("it cannot go on:\n%s", strings.Join(obstacles, "\n"))
	case len(losses) > 0 && !c.AllowFieldLoss:
		return false, Refusef("fields would be lost, or objects left invalid:\n%s\nMove or correct those values first, or add --allow-field-loss, which saves the originals and goes on", strings.Join(losses, "\n"))
	case !slices.ContainsFunc(plans, func(p preflight.Plan) bool { return len(p.Steps) > 0 }):
		return false, nil
	}
	if !first {
		known := len(c.Warnings)
		c.Warn(losses...)
		for _, loss := range c.Warnings[known:] {
			c.Note("Loses: " + loss)
		}
		return true, nil
	}
	if err := c.tryFirstWrites(ctx, plans); err != nil || c.DryRun {
		return false, err
	}
	for _, warning := range c.Warnings {
		c.Note("Warning: " + warning)
	}
	if err := c.Confirm(plans); err != nil {
		return false, migrate.RefusedError{Err: err}
	}
	c.Warn(losses...)
	return true, nil
}

func prefixed(name string, texts []string) (all []string) {
	for _, text := range texts {
		all = append(all, name+": "+text)
	}
	return all
}

// tryFirstWrites has the server try each plan's first CRD, so that permissions and admission stop a bundle before it has begun.
func (c *Changer) tryFirstWrites(ctx context.Context, plans []preflight.Plan) error {
	return each(plans, func(p preflight.Plan) error {
		first := slices.IndexFunc(p.Steps, func(s preflight.Step) bool { return s.CRD != nil || s.Action == preflight.Migrate })
		if first < 0 || p.Steps[first].CRD == nil {
			return nil
		}
		return c.crds.write(ctx, p.Steps[first].CRD, true)
	})
}
