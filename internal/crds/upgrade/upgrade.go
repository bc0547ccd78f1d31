// Package upgrade is the operation that takes a cluster from its CRDs to those of a release. It keeps no state:
// after each stage it plans again from what the cluster holds, so another run carries on after any interruption.
package upgrade

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/crds/apply"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
)

// maxStages allows two bridges, the release, and some repeats for clients that write an old version meanwhile.
const maxStages = 6

// Options say what to upgrade to.
type Options struct {
	apply.Options
	CRDs []manifests.CRD
	// CallWebhook lets a dry run send objects to the conversion webhooks that the release brings. A real run installs those.
	CallWebhook bool
}

type upgrade struct {
	*apply.Changer
	clients  *cluster.Clients
	crds     []manifests.CRD
	webhooks crdcheck.Webhooks
	// begun names the CRDs that have had a step before the release.
	begun    []string
	released bool
}

// Run plans the upgrade, and carries it out.
func Run(ctx context.Context, clients *cluster.Clients, o Options) (apply.Result, error) {
	changer, err := apply.New(clients, o.Options)
	if err != nil {
		return apply.Result{}, err
	}
	u := &upgrade{Changer: changer, clients: clients, crds: o.CRDs, webhooks: crdcheck.AllWebhooks}
	if o.DryRun && !o.CallWebhook {
		u.webhooks = crdcheck.InstalledWebhooks
	}
	err = u.run(ctx)
	// A bridge that stays must not make the installer's own apply conflict.
	if ctx.Err() == nil && (err == nil || changer.Changed && !u.released) {
		err = cmp.Or(err, changer.HandOver(ctx, changer.Plans))
	}
	return changer.Close(err == nil && ctx.Err() == nil), err
}

func (u *upgrade) run(ctx context.Context) error {
	for range maxStages {
		plans, err := u.plan(ctx)
		if err != nil {
			return err
		}
		if proceed, err := u.Admit(ctx, plans); !proceed {
			return err
		}
		stage, err := u.TakeStage(ctx, plans)
		if u.released = u.released || stage == crdcheck.LastStage; err != nil {
			return err
		}
		for _, p := range plans {
			if len(p.Steps) > 0 && p.Steps[0].Stage < crdcheck.LastStage {
				u.begun = append(u.begun, p.Name)
			}
		}
		if u.released && len(u.begun) == 0 {
			return nil
		}
	}
	return apply.Refusef("a client keeps writing a version that the release drops. kubectl svm check -f names it: update or stop it, and run this again")
}

func (u *upgrade) plan(ctx context.Context) (plans []crdcheck.Plan, _ error) {
	crds := u.crds
	if u.released { // All that is left is what an old client wrote at the last moment.
		crds = slices.DeleteFunc(slices.Clone(crds), func(c manifests.CRD) bool { return !slices.Contains(u.begun, c.Name) })
	}
	reports, err := crdcheck.Run(ctx, u.clients, crdcheck.Options{CRDs: crds, Etcd: u.Etcd(), Clock: u.Migrate.Engine.Clock, Webhooks: u.webhooks, Begun: u.begun})
	for _, report := range reports {
		if u.released { // Admission may have changed it.
			report.Plan.Steps = slices.DeleteFunc(report.Plan.Steps, func(s crdcheck.Step) bool { return s.Action == crdcheck.Apply })
		}
		plans = append(plans, report.Plan)
	}
	return plans, errors.Join(err, ctx.Err())
}
