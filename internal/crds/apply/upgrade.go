package apply

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// maxUpgradeStages allows two bridges, the release, and some repeats for clients that write an old version meanwhile.
const maxUpgradeStages = 6

// helmInterval is the pause between two looks while Helm is at work on a release.
const helmInterval = 2 * time.Second

// UpgradeOptions say what to upgrade to.
type UpgradeOptions struct {
	Options
	Release manifests.Release
	// CallWebhook lets a dry run send objects to the conversion webhooks that the release brings. A real run installs those.
	CallWebhook bool
	// Prepare leaves each CRD that loses a version to the release's installer, after all other steps.
	Prepare bool
}

type upgrade struct {
	*changer
	// look has how far the run has come.
	look crdcheck.Options
	// converters outlast the release, for a Helm record that is written at the last moment. They are by CRD.
	converters map[string]references.Convert
	// lastLook names the CRDs that have had a step before the release, or that lose a version.
	lastLook []string
	// released means that the last stage has been started.
	released bool
}

// Upgrade takes a cluster from its CRDs to those of a release.
func Upgrade(ctx context.Context, clients *cluster.Clients, options UpgradeOptions) (Result, error) {
	u := &upgrade{changer: newChanger(clients, options.Options), converters: map[string]references.Convert{}}
	u.look = crdcheck.Options{
		Release:      options.Release,
		Etcd:         u.etcd,
		Webhooks:     crdcheck.AllWebhooks,
		Prepare:      options.Prepare,
		KeepManagers: options.keepsManagers(),
	}
	if options.DryRun && !options.CallWebhook {
		u.look.Webhooks = crdcheck.InstalledWebhooks
	}
	for _, crd := range options.Release.CRDs {
		u.crds.releases[crd.Name] = crd.CustomResourceDefinition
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
	overtakenAtMost := len(u.look.Release.CRDs)
	for stages := 0; stages < maxUpgradeStages; stages++ {
		done, err := u.takeNextStage(ctx)
		if err != nil && ctx.Err() == nil {
			_ = u.crds.look(ctx) // The step's own error says more than this one could.
		}
		// The installer's apply ends the old versions, and so fails whatever was reading them.
		if u.crds.wereOvertaken() && err != nil && ctx.Err() == nil && overtakenAtMost > 0 {
			overtakenAtMost--
			stages--
			continue
		}
		if done || err != nil {
			return err
		}
	}
	return refusef("a client keeps writing a version that the release drops. " +
		"kubectl svm check -f names it: update or stop it, and run this again")
}

func (u *upgrade) takeNextStage(ctx context.Context) (done bool, _ error) {
	plans, err := u.plansOnceHelmRests(ctx)
	if err != nil {
		return false, err
	}
	proceed, err := u.admit(ctx, plans)
	if !proceed {
		return true, err
	}
	stage, err := u.takeStage(ctx, plans)
	for _, p := range plans {
		u.noteProgress(p, stage, err == nil)
	}
	u.released = u.released || stage == plan.LastStage
	if err != nil || stage < plan.LastStage {
		return false, err
	}
	u.look.LastLook = u.lastLook
	return u.look.Prepare || len(u.lastLook) == 0, nil
}

func (u *upgrade) noteProgress(p plan.Plan, stage int, succeeded bool) {
	underWay := len(p.Steps) > 0 && p.Steps[0].Stage < plan.LastStage
	if underWay {
		u.look.Begun = append(u.look.Begun, p.Name)
	}
	if underWay || len(p.Departing) > 0 {
		u.lastLook = append(u.lastLook, p.Name)
	}
	if p.Convert != nil && len(p.Departing) > 0 {
		u.converters[p.Name] = p.Convert
	}
	lastBridge := -1
	for _, step := range p.Steps {
		if step.Action == plan.Migrate && step.Stage < plan.LastStage {
			lastBridge = step.Stage
		}
	}
	if succeeded && lastBridge == stage {
		u.look.Migrated = append(u.look.Migrated, p.Name)
	}
}

// plansOnceHelmRests waits for a Helm command that would undo a move, for as long as it would for any other failure.
func (u *upgrade) plansOnceHelmRests(ctx context.Context) (plans []plan.Plan, err error) {
	began := u.clients.Clock.Now()
	noted := false
	err = poll.Until(ctx, u.clients.Clock, helmInterval, func() (done bool, err error) {
		plans, err = u.makePlans(ctx)
		risk, atWork := helmAtWork(plans)
		if err != nil || !atWork || u.DryRun || u.AllowUnsafe || u.clients.Clock.Since(began) > u.Migrate.Engine.RetryTimeout {
			return true, err
		}
		if !noted {
			u.Note("Waiting: " + risk.Cause())
			noted = true
		}
		return false, nil
	})
	return plans, err
}

func helmAtWork(plans []plan.Plan) (_ verdict.Finding, found bool) {
	for _, p := range plans {
		for _, risk := range p.Risks {
			if risk.Kind == plan.KindHelmAtWork {
				return risk, true
			}
		}
	}
	return verdict.Finding{}, false
}

func (u *upgrade) makePlans(ctx context.Context) ([]plan.Plan, error) {
	result, err := crdcheck.Run(ctx, u.clients, u.look)
	if !u.confirmed {
		u.LeftOut = result.LeftOut
	}
	var plans []plan.Plan
	for _, report := range result.Reports {
		if u.look.LastLook != nil {
			// If admission has changed the CRD, another apply would not make it match the release either.
			report.Plan.Steps = slices.DeleteFunc(report.Plan.Steps, func(step plan.Step) bool { return step.Action == plan.Apply })
		}
		if len(report.Plan.Departing) == 0 {
			u.convertAsBefore(report.Plan)
		}
		plans = append(plans, report.Plan)
	}
	return plans, errors.Join(err, ctx.Err())
}

// convertAsBefore gives the moves of a CRD whose old versions are gone the conversion that still knew them.
func (u *upgrade) convertAsBefore(p plan.Plan) {
	for i, step := range p.Steps {
		if convert := u.converters[p.Name]; convert != nil && step.Action == plan.MoveReferences {
			p.Steps[i].Move.Convert = convert
		}
	}
}
