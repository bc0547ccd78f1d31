package apply

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// webhookPatience is how long a webhook has to come back before it is taken to be gone.
const webhookPatience = 3 * time.Second

// makePlans returns a plan for each CRD that has a fault.
func (r *repair) makePlans(ctx context.Context) ([]plan.Plan, error) {
	diagnoses, err := r.diagnose(ctx)
	if err != nil {
		return nil, err
	}
	var plans []plan.Plan
	for _, diagnosis := range diagnoses {
		wanted, err := r.wants(diagnosis)
		if err != nil {
			return nil, err
		}
		if !wanted {
			continue
		}
		live, err := r.cluster.CRD(ctx, diagnosis.Name)
		if apierrors.IsNotFound(err) && diagnosis.BeingDeleted {
			continue
		}
		if err != nil {
			return nil, err
		}
		p, err := r.planOne(ctx, diagnosis, live)
		if err != nil {
			return nil, err
		}
		plans = append(plans, p)
	}
	return plans, nil
}

// diagnose looks a second time before it takes the webhook of a named CRD to be gone.
func (r *repair) diagnose(ctx context.Context) (diagnoses []crdcheck.Diagnosis, err error) {
	diagnoses, r.missed, err = r.cluster.DiagnoseForRepair(ctx, r.names, r.etcd)
	webhookGone := slices.ContainsFunc(diagnoses, func(diagnosis crdcheck.Diagnosis) bool { return diagnosis.WebhookGone })
	if err != nil || r.all || !webhookGone {
		return diagnoses, err
	}
	if err := poll.Sleep(ctx, r.clients.Clock, webhookPatience); err != nil {
		return nil, err
	}
	diagnoses, r.missed, err = r.cluster.DiagnoseForRepair(ctx, r.names, r.etcd)
	return diagnoses, err
}

// wants reports whether this run is to plan for a CRD.
func (r *repair) wants(diagnosis crdcheck.Diagnosis) (bool, error) {
	switch {
	case diagnosis.BeingDeleted && r.Changed && !diagnosis.Unlistable(): // Its deletion is running.
		return false, nil
	case diagnosis.WebhookGone && r.all:
		// No wait can tell a webhook that is gone from one that is being deployed.
		r.leftAlone = append(r.leftAlone, verdict.Finding{
			Verdict: verdict.Blocked,
			Kind:    plan.KindWebhookGone,
			Message: diagnosis.Name + " is left alone: its conversion webhook does not answer, and --all never switches one off",
			Remedy: verdict.Remedy{
				Action:  "Start the webhook. If it is gone for good, see what a repair of that resource would do",
				Command: []string{"repair", diagnosis.Name, "--dry-run"},
			},
		})
		return false, nil
	case diagnosis.NeedsRepair():
		return true, nil
	case diagnosis.BeingDeleted:
		r.warn(diagnosis.Name + " is being deleted. Nothing that repair mends is holding that up")
	}
	for _, finding := range diagnosis.Unexamined() {
		finding.Message = diagnosis.Name + ": " + finding.Message
		if !r.all {
			return false, errors.New(finding.Message)
		}
		if !diagnosis.ServesNothing() {
			r.leftAlone = append(r.leftAlone, finding)
		}
	}
	return false, nil
}

func (r *repair) planOne(ctx context.Context, diagnosis crdcheck.Diagnosis, live *crdmodel.CRD) (plan.Plan, error) {
	options := crdcheck.RepairOptions{Etcd: r.etcd, Guess: r.AllowFieldLoss}
	at := slices.IndexFunc(r.older, func(crd manifests.CRD) bool { return crd.Name == diagnosis.Name })
	if at >= 0 {
		options.Older = r.older[at].CustomResourceDefinition
	}
	// Objects that a repair has made readable again are saved before they are judged, since a refusal takes that back.
	madeReadable := plan.UnderRepair(live.ObjectMeta) && diagnosis.Error == "" && !diagnosis.Unlistable()
	if madeReadable && !r.DryRun {
		if err := r.saveObjects(ctx, live); err != nil {
			return plan.Plan{}, err
		}
	}
	return r.cluster.PlanRepair(ctx, diagnosis, live, options)
}
