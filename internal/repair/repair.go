// Package repair is the operation that mends what an earlier change of a CRD has broken.
package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/crdchange"
	"github.com/svm-controller/svm-controller/internal/manifests"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/preflight"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

const (
	// maxStages allows for several lost versions, of which a failed list names one at a time.
	maxStages = 10
	// webhookPatience is how long a webhook has to come back before it is taken to be gone.
	webhookPatience = 3 * time.Second
)

// Options say what to repair.
type Options struct {
	crdchange.Options
	// Names are resources as the user spelt them. None means all.
	Names []string
	// Older has CRDs of an earlier release.
	Older []manifests.CRD
}

type repair struct {
	*crdchange.Changer
	config *rest.Config
	older  []manifests.CRD
	names  []string
	all    bool
}

// Run plans the repair, and carries it out.
func Run(ctx context.Context, config *rest.Config, o Options) (crdchange.Result, error) {
	changer, err := crdchange.New(config, o.Options)
	if err != nil {
		return crdchange.Result{}, err
	}
	r := &repair{Changer: changer, config: config, older: o.Older, all: len(o.Names) == 0}
	if r.names, err = changer.Cluster.Resolve(ctx, o.Names); errors.As(err, new(preflight.NoSuchCRDError)) {
		err = crdchange.Refusef("%w", err)
	} else if err == nil {
		err = r.run(ctx)
	}
	if ctx.Err() == nil && (err == nil || changer.Changed) {
		err = cmp.Or(err, changer.HandOver(ctx, changer.Plans))
	}
	return changer.Close(), err
}

func (r *repair) run(ctx context.Context) error {
	for range maxStages {
		plans, err := r.plan(ctx)
		if err != nil {
			return err
		}
		if proceed, err := r.Admit(ctx, plans); err != nil && r.Changed {
			return cmp.Or(r.takeVersionsOut(ctx, plans), err)
		} else if !proceed {
			return err
		}
		stage, err := r.TakeStage(ctx, plans)
		if errors.As(err, new(crdchange.MigrationError)) {
			return cmp.Or(r.takeVersionsOut(ctx, plans), err)
		} else if err != nil || stage == preflight.LastStage {
			return err
		}
		r.names = nil
		for _, p := range plans {
			r.names = append(r.names, p.Name)
		}
	}
	return crdchange.Refusef("objects still cannot be listed after %d versions were put back", maxStages)
}

// takeVersionsOut keeps other clients from erasing, by their next write, the very fields that the migration refused to.
func (r *repair) takeVersionsOut(ctx context.Context, plans []preflight.Plan) error {
	for _, p := range plans {
		if len(p.Steps) == 0 {
			continue
		}
		last := p.Steps[len(p.Steps)-1]
		if last.Action == preflight.Apply && len(last.CRD.Spec.Versions) < len(p.Live.Spec.Versions) {
			if err := r.Write(ctx, last.CRD); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *repair) diagnose(ctx context.Context) ([]preflight.Diagnosis, error) {
	diagnoses, unseen, err := r.Cluster.Diagnose(ctx, r.names, r.Stored)
	if err == nil && slices.ContainsFunc(diagnoses, func(d preflight.Diagnosis) bool { return d.WebhookGone }) {
		if err = pacing.Sleep(ctx, r.Migrate.Engine.Clock, webhookPatience); err == nil {
			diagnoses, unseen, err = r.Cluster.Diagnose(ctx, r.names, r.Stored)
		}
	}
	if len(unseen) > 0 && r.Plans == nil {
		r.Warn("ownerReferences and Helm's records were not seen in " + safetext.List(unseen, len(unseen), 5))
	}
	return diagnoses, err
}

// plan returns a plan for each CRD that has a fault.
func (r *repair) plan(ctx context.Context) (plans []preflight.Plan, _ error) {
	diagnoses, err := r.diagnose(ctx)
	if err != nil {
		return nil, err
	}
	for _, d := range diagnoses {
		if len(d.Faults()) == 0 {
			if d.Error != "" && !r.all {
				return nil, fmt.Errorf("%s cannot be listed, for a cause that repair does not mend: %s", d.Name, d.Error)
			} else if d.Error != "" {
				r.Warn(d.Name + " cannot be listed, for a cause that repair does not mend: " + d.Error)
			}
			continue
		}
		live, err := r.Cluster.CRD(ctx, d.Name)
		if err != nil {
			return nil, err
		}
		if d.WebhookGone && r.all && r.Cluster.WebhookService(ctx, live) {
			r.Warn(d.Name + " is left alone: its conversion webhook does not answer, but its Service exists. If it is gone for good, name the resource")
			continue
		}
		plans = append(plans, r.planOne(ctx, d, live))
	}
	return plans, nil
}

func (r *repair) planOne(ctx context.Context, d preflight.Diagnosis, live *preflight.CRD) preflight.Plan {
	var older *preflight.CRD
	if at := slices.IndexFunc(r.older, func(c manifests.CRD) bool { return c.Name == d.Name }); at >= 0 {
		older = r.older[at].CustomResourceDefinition
	}
	p := preflight.PlanRepair(d, live, older)
	if p.Caveat != "" && r.Plans == nil {
		r.Warn(d.Name + ": " + p.Caveat)
	}
	if len(p.Steps) > 0 && p.Steps[0].Action == preflight.ApplyBridge {
		if err := preflight.TryWebhook(ctx, r.config, live, p.Steps[0].CRD); err != nil {
			p.Obstacles = append(p.Obstacles, err.Error())
		}
	}
	if len(p.Steps) > 0 && p.Steps[0].Action == preflight.Migrate && !p.Unreadable {
		certain, possible, err := r.Cluster.MigrationLosses(ctx, live, r.Stored)
		if p.Steps[0].Loses = certain; r.AllowFieldLoss { // Otherwise the migration refuses those objects.
			p.Steps[0].Loses = append(certain, possible...)
		}
		if err != nil {
			p.Obstacles = append(p.Obstacles, "its objects could not be read: "+apierror.Message(err))
		}
	}
	return p
}
