// Package repair is the operation that mends what an earlier change of a CRD has broken.
package repair

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/crds/apply"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	// maxStages allows for several lost versions, of which a failed list names one at a time.
	maxStages = 10
	// webhookPatience is how long a webhook has to come back before it is taken to be gone.
	webhookPatience = 3 * time.Second
)

// Options say what to repair.
type Options struct {
	apply.Options
	// Names are resources as the user spelt them. None means all.
	Names []string
	// Older has CRDs of an earlier release.
	Older []manifests.CRD
}

type repair struct {
	*apply.Changer
	clients *cluster.Clients
	older   []manifests.CRD
	names   []string
	all     bool
	// leftAlone is what this run cannot mend, and missed what its last look did not see. It harms nobody to mend the rest, but that is no success.
	leftAlone, missed []verdict.Finding
}

// Run plans the repair, and carries it out.
func Run(ctx context.Context, clients *cluster.Clients, o Options) (apply.Result, error) {
	changer, err := apply.New(clients, o.Options)
	if err != nil {
		return apply.Result{}, err
	}
	r := &repair{Changer: changer, clients: clients, older: o.Older, all: len(o.Names) == 0}
	if r.names, err = changer.Cluster.Resolve(ctx, o.Names); errors.As(err, new(crdcheck.NoSuchCRDError)) {
		err = apply.Refusef("%w", err)
	} else if err == nil {
		err = r.run(ctx)
	}
	if ctx.Err() == nil && (err == nil || changer.Changed) {
		err = cmp.Or(err, changer.HandOver(ctx, changer.Plans))
	}
	result := changer.Close(err == nil && ctx.Err() == nil)
	if err != nil {
		return result, err
	}
	return result, o.Gate().Pass("call the repair complete", slices.Concat(r.leftAlone, r.missed)...)
}

func (r *repair) run(ctx context.Context) error {
	for range maxStages {
		plans, err := r.plan(ctx)
		if err != nil {
			return err
		}
		proceed, err := r.Admit(ctx, plans)
		if errors.As(err, new(*verdict.Refusal)) && !r.DryRun {
			return errors.Join(err, r.stepBack(ctx, plans))
		} else if !proceed {
			return err
		}
		stage, err := r.TakeStage(ctx, plans)
		if errors.As(err, new(apply.MigrationError)) {
			return errors.Join(err, r.takeVersionsOut(ctx, plans))
		} else if err != nil || stage == crdcheck.LastStage {
			return err
		}
		r.names = nil
		for _, p := range plans {
			r.names = append(r.names, p.Name)
		}
	}
	return apply.Refusef("objects still cannot be listed after %d versions were put back", maxStages)
}

// stepBack follows a refusal that could come only once the objects were readable. No CRD is left refusing writes for nothing.
func (r *repair) stepBack(ctx context.Context, plans []crdcheck.Plan) error {
	for _, p := range plans {
		found := r.Plans[slices.IndexFunc(r.Plans, func(first crdcheck.Plan) bool { return first.Name == p.Name })].Live
		var err error
		switch {
		case found.Generation != p.Live.Generation && !crdcheck.IsFrozen(found):
			err = r.Undo(ctx, found)
		case crdcheck.IsFrozen(p.Live): // An interrupted run has left it so.
			err = r.takeVersionsOut(ctx, []crdcheck.Plan{p})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// takeVersionsOut keeps other clients from erasing, by their next write, the very fields that the migration refused to.
func (r *repair) takeVersionsOut(ctx context.Context, plans []crdcheck.Plan) error {
	for _, p := range plans {
		if len(p.Steps) == 0 {
			continue
		}
		last := p.Steps[len(p.Steps)-1]
		if last.Action == crdcheck.Apply && len(last.CRD.Spec.Versions) < len(p.Live.Spec.Versions) {
			if err := r.Undo(ctx, last.CRD); err != nil {
				return err
			}
		}
	}
	return nil
}
