package repair

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// plan returns a plan for each CRD that has a fault.
func (r *repair) plan(ctx context.Context) (plans []crdcheck.Plan, _ error) {
	diagnoses, err := r.diagnose(ctx)
	if err != nil {
		return nil, err
	}
	for _, d := range diagnoses {
		wanted, err := r.wants(d)
		if err != nil {
			return nil, err
		}
		if !wanted {
			continue
		}
		live, err := r.Cluster.CRD(ctx, d.Name)
		if apierrors.IsNotFound(err) && d.BeingDeleted {
			continue
		} else if err != nil {
			return nil, err
		}
		p, err := r.planOne(ctx, d, live)
		if err != nil {
			return nil, err
		}
		plans = append(plans, p)
	}
	return plans, nil
}

func (r *repair) diagnose(ctx context.Context) (diagnoses []crdcheck.Diagnosis, err error) {
	clock := r.Migrate.Engine.Clock
	diagnoses, r.missed, err = r.Cluster.DiagnoseForRepair(ctx, r.names, r.Stored, clock)
	if err != nil || r.all || !slices.ContainsFunc(diagnoses, func(d crdcheck.Diagnosis) bool { return d.WebhookGone }) {
		return diagnoses, err
	}
	if err := poll.Sleep(ctx, clock, webhookPatience); err != nil {
		return nil, err
	}
	diagnoses, r.missed, err = r.Cluster.DiagnoseForRepair(ctx, r.names, r.Stored, clock)
	return diagnoses, err
}

// wants reports whether this run is to plan for a CRD.
func (r *repair) wants(d crdcheck.Diagnosis) (bool, error) {
	switch {
	case d.BeingDeleted && r.Changed && !d.Unlistable(): // Its deletion is running.
		return false, nil
	case d.WebhookGone && r.all:
		// No wait can tell a webhook that is gone from one that is being deployed.
		r.leftAlone = append(r.leftAlone, verdict.Finding{
			Verdict: verdict.Blocked,
			Kind:    crdcheck.ReasonWebhookGone,
			Message: d.Name + " is left alone: its conversion webhook does not answer, and --all never switches one off",
			Remedy: verdict.Remedy{
				Action:  "Start the webhook. If it is gone for good, see what a repair of that resource would do",
				Command: []string{"repair", d.Name, "--dry-run"},
			},
		})
		return false, nil
	case d.NeedsRepair():
		return true, nil
	case d.BeingDeleted:
		r.Warn(d.Name + " is being deleted. Nothing that repair mends is holding that up")
	}
	for _, finding := range d.Unexamined() {
		finding.Message = d.Name + ": " + finding.Message
		if !r.all {
			return false, errors.New(finding.Message)
		}
		if !d.ServesNothing() {
			r.leftAlone = append(r.leftAlone, finding)
		}
	}
	return false, nil
}

func (r *repair) planOne(ctx context.Context, d crdcheck.Diagnosis, live *crdcheck.CRD) (crdcheck.Plan, error) {
	options := crdcheck.RepairOptions{Etcd: r.Stored, Clock: r.Migrate.Engine.Clock, Guess: r.AllowFieldLoss}
	at := slices.IndexFunc(r.older, func(c manifests.CRD) bool { return c.Name == d.Name })
	if at >= 0 {
		options.Older = r.older[at].CustomResourceDefinition
	}
	// Objects that a repair has made readable again are saved before they are judged, since a refusal takes that back.
	if crdcheck.UnderRepair(live) && d.Error == "" && !d.Unlistable() && !r.DryRun {
		if err := r.SaveObjects(ctx, live); err != nil {
			return crdcheck.Plan{}, err
		}
	}
	return r.Cluster.PlanRepair(ctx, d, live, options)
}
