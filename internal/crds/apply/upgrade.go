package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
)

// maxUpgradeStages allows two bridges, the release, and some repeats for clients that write an old version meanwhile.
const maxUpgradeStages = 6

// UpgradeOptions say what to upgrade to.
type UpgradeOptions struct {
	Options
	CRDs []manifests.CRD
	// CallWebhook lets a dry run send objects to the conversion webhooks that the release brings. A real run installs those.
	CallWebhook bool
}

type upgrade struct {
	*changer
	release  []manifests.CRD
	webhooks crdcheck.Webhooks
	// begun names the CRDs that have had a step before the release.
	begun []string
	// released means that the last stage has been started.
	released bool
}

// Upgrade takes a cluster from its CRDs to those of a release.
func Upgrade(ctx context.Context, clients *cluster.Clients, options UpgradeOptions) (Result, error) {
	u := &upgrade{
		changer:  newChanger(clients, options.Options),
		release:  options.CRDs,
		webhooks: crdcheck.AllWebhooks,
	}
	if options.DryRun && !options.CallWebhook {
		u.webhooks = crdcheck.InstalledWebhooks
	}
	err := u.run(ctx)
	// A bridge that stays must not make the installer's own apply conflict.
	leavesBridge := u.Changed && !u.released
	if ctx.Err() == nil && (err == nil || leavesBridge) {
		err = cmp.Or(err, u.handOver(ctx))
	}
	return u.finish(err == nil && ctx.Err() == nil), err
}

func (u *upgrade) run(ctx context.Context) error {
	for range maxUpgradeStages {
		plans, err := u.makePlans(ctx)
		if err != nil {
			return err
		}
		proceed, err := u.admit(ctx, plans)
		if !proceed {
			return err
		}
		stage, err := u.takeStage(ctx, plans)
		u.released = u.released || stage == plan.LastStage
		if err != nil {
			return err
		}
		for _, p := range plans {
			if len(p.Steps) > 0 && p.Steps[0].Stage < plan.LastStage {
				u.begun = append(u.begun, p.Name)
			}
		}
		if u.released && len(u.begun) == 0 {
			return nil
		}
	}
	return refusef("a client keeps writing a version that the release drops. " +
		"kubectl svm check -f names it: update or stop it, and run this again")
}

func (u *upgrade) makePlans(ctx context.Context) ([]plan.Plan, error) {
	crds := u.release
	if u.released { // All that is left is what an old client wrote at the last moment.
		crds = slices.DeleteFunc(slices.Clone(crds), func(crd manifests.CRD) bool { return !slices.Contains(u.begun, crd.Name) })
	}
	reports, err := crdcheck.Run(ctx, u.clients, crdcheck.Options{
		CRDs:     crds,
		Etcd:     u.etcd,
		Webhooks: u.webhooks,
		Begun:    u.begun,
	})
	var plans []plan.Plan
	for _, report := range reports {
		if u.released { // If admission has changed the CRD, another apply would not make it match the release either.
			report.Plan.Steps = slices.DeleteFunc(report.Plan.Steps, func(step plan.Step) bool { return step.Action == plan.Apply })
		}
		plans = append(plans, report.Plan)
	}
	return plans, errors.Join(err, ctx.Err())
}
