package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// maxRepairStages allows for several lost versions, of which a failed list names one at a time.
const maxRepairStages = 10

// RepairOptions say what to repair.
type RepairOptions struct {
	Options
	// Names are resources as the user spelt them. None means all.
	Names []string
	// Older has CRDs of an earlier release.
	Older []manifests.CRD
}

type repair struct {
	*changer
	older []manifests.CRD
	// names are the CRDs to look at next. None means all.
	names []string
	// all means that the user has named none.
	all bool
	// leftAlone is what this run cannot mend, and missed what its last look did not see.
	// It harms nobody to mend the rest, but that is no success.
	leftAlone, missed []verdict.Finding
}

// Repair mends what an earlier change of a CRD has broken.
func Repair(ctx context.Context, clients *cluster.Clients, options RepairOptions) (Result, error) {
	r := &repair{
		changer: newChanger(clients, options.Options),
		older:   options.Older,
		all:     len(options.Names) == 0,
	}
	var err error
	r.names, err = r.cluster.Resolve(ctx, options.Names)
	switch {
	case errors.As(err, new(crdcheck.NoSuchCRDError)):
		err = refusef("%w", err)
	case err == nil:
		err = r.run(ctx)
	}
	if ctx.Err() == nil && (err == nil || r.Changed) {
		err = cmp.Or(err, r.handOver(ctx))
	}
	result := r.finish(err == nil && ctx.Err() == nil)
	if err != nil {
		return result, err
	}
	return result, options.gate().Pass("call the repair complete", slices.Concat(r.leftAlone, r.missed)...)
}

func (r *repair) run(ctx context.Context) error {
	for range maxRepairStages {
		plans, err := r.makePlans(ctx)
		if err != nil {
			return err
		}
		proceed, err := r.admit(ctx, plans)
		if errors.As(err, new(*verdict.Refusal)) && !r.DryRun {
			return errors.Join(err, r.undo(ctx, afterRefusal(r.Plans, plans)))
		}
		if !proceed {
			return err
		}
		stage, err := r.takeStage(ctx, plans)
		if errors.As(err, new(migrationError)) {
			return errors.Join(err, r.undo(ctx, withVersionsTakenOut(plans...)))
		}
		if err != nil || stage == plan.LastStage {
			return err
		}
		r.names = nil
		for _, p := range plans {
			r.names = append(r.names, p.Name)
		}
	}
	return refusef("objects still cannot be listed after %d versions were put back", maxRepairStages)
}

// undo writes CRDs that take earlier steps back.
func (r *repair) undo(ctx context.Context, crds []*crdmodel.CRD) error {
	for _, crd := range crds {
		r.Changed = true
		if err := r.crds.write(ctx, crd); err != nil {
			return err
		}
	}
	return nil
}

// afterRefusal returns what to write after a refusal that could come only once the objects were readable,
// so that no CRD is left refusing writes for nothing. first has the plans with which the run began.
func afterRefusal(first, refused []plan.Plan) []*crdmodel.CRD {
	var crds []*crdmodel.CRD
	for _, p := range refused {
		at := slices.IndexFunc(first, func(earlier plan.Plan) bool { return earlier.Name == p.Name })
		found := first[at].Live
		switch {
		case found.Generation != p.Live.Generation && !plan.IsFrozen(found):
			crds = append(crds, found)
		case plan.IsFrozen(p.Live): // An interrupted run has left it so.
			crds = append(crds, withVersionsTakenOut(p)...)
		}
	}
	return crds
}

// withVersionsTakenOut returns the CRDs without the versions that a repair has put back. Left in, those
// would let other clients erase, by their next write, the very fields that the migration refused to.
func withVersionsTakenOut(plans ...plan.Plan) []*crdmodel.CRD {
	var crds []*crdmodel.CRD
	for _, p := range plans {
		if len(p.Steps) == 0 {
			continue
		}
		last := p.Steps[len(p.Steps)-1]
		if last.Action == plan.Apply && len(last.CRD.Spec.Versions) < len(p.Live.Spec.Versions) {
			crds = append(crds, last.CRD)
		}
	}
	return crds
}
