// Package rotate is the operation that takes a cluster from one EncryptionConfiguration to another. It looks at
// the file, the servers and what is stored (observe.go), derives the next step (step.go), and takes it, until none is left.
package rotate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// maxRepeats is how often one run takes a step that something keeps undoing.
const maxRepeats = 3

// Options configure Run. The functions, and the progress in Migrate, must be set.
type Options struct {
	// Path is the EncryptionConfiguration that the servers run. It is rewritten at each stage, and written first if they have none.
	Path string
	// To is the text of the file to end on. Without it, that is the same file with a new key in place of its old ones.
	To []byte
	// Abort ends the unfinished rotation.
	Abort bool
	// Provider is empty to keep each rule's. KMSEndpoint goes with kms.
	Provider, KMSEndpoint string
	// KMSKeyID, if set, is the one to wait for.
	KMSKeyID       string
	UseKMS, DryRun bool
	// ForgetServers are gone for good. Each is a hostname, or the name of an identity Lease.
	ForgetServers []string
	// Deploy is a shell command that takes the file to the servers. Without one, the user is asked to.
	Deploy       string
	DeployInput  io.Reader
	DeployOutput io.Writer
	// Migrate has all but the Migrations.
	Migrate migrate.Options
	// Confirm is called before anything is changed. Its error ends the run.
	Confirm func(Plan) error
	// Starting is called before each stage, and Note with what is waited for.
	Starting func(Plan)
	Note     func(string)
}

func (o Options) etcd() etcd.Reader { return o.Migrate.Engine.Etcd }

func (o Options) hasEtcd() bool { return o.etcd() != nil }

// Result has no Stages if the run ended before there was a plan.
type Result struct {
	Plan
	// Migrations are the latest. Those of a rotation that did not start are dry runs.
	Migrations migrate.Migrations
	Warnings   []string
	// Original is the file that keeps what an aborted rotation began with, if it has ended on another.
	Original string
	// Unfinished means that the state is saved, for another run to carry on.
	Unfinished bool
	// Obstructed means that such a run would end as this one did, until the cause is removed.
	Obstructed bool
}

func blockedf(format string, args ...any) error {
	return migrate.RefusedError{Err: fmt.Errorf(format, args...)}
}

// rotation is one run.
type rotation struct {
	Options
	files   *files
	cluster *liveCluster
	state   *state
	parsed  stageFiles
	result  Result

	// seen is the servers at the last look. It is empty if they could not be seen.
	seen         apiservers.State
	firstScrapes map[load]apiservers.Metrics
	// identified and sawAll mean that this run has seen the cluster to be the right one, and every server running.
	identified, sawAll bool
	// underway means that this run may change things, and deployed that it has deployed a file.
	underway, deployed bool
	// rehearsed means that this run has tried every write.
	rehearsed bool
	// deployedInDoubt means that the deploy which has just ended began without every server in sight.
	deployedInDoubt bool
	// awaited and stored are as in facts, and done as in Plan.
	awaited fileIndex
	stored  stored
	done    int
}

// Run plans a rotation or finds the unfinished one, and carries it out.
func Run(ctx context.Context, clients *cluster.Clients, options Options) (Result, error) {
	files, err := openFiles(options.Path, !options.DryRun)
	if err != nil {
		return Result{}, err
	}
	defer files.close()
	r := &rotation{
		Options:      options,
		files:        files,
		cluster:      &liveCluster{Clients: clients, note: options.Note},
		firstScrapes: map[load]apiservers.Metrics{},
	}
	loaded, resumed, err := r.loadOrPlan()
	if err != nil {
		return Result{}, verdict.InputError{Err: err}
	}
	r.setState(loaded)
	r.result.Resumed = resumed
	r.result.Unfinished = resumed
	if options.KMSKeyID != "" { // It may correct an earlier run's.
		r.state.KeyID = assurance.KeyIDChange{To: keyconfig.Hash(options.KMSKeyID)}
	}
	err = r.run(ctx)
	r.result.Plan = r.plan()
	if err != nil && ctx.Err() == nil && !mayPass(err) {
		r.result.Obstructed = true
	}
	return r.result, err
}

func (r *rotation) setState(s *state) {
	r.state = s
	r.parsed = s.parsed()
	r.done = s.presumedDone()
}

// mayPass reports whether the same command can get further with nothing else changed.
func mayPass(err error) bool {
	if refused, ok := errors.AsType[migrate.RefusedError](err); ok {
		return errors.Is(refused.Err, errDeployFailed) || errors.Is(refused.Err, errNotConfirmed)
	}
	class := apierror.Classify(err)
	return class == apierror.Unreachable || class == apierror.Throttled
}

func (r *rotation) run(ctx context.Context) (err error) {
	switch {
	case r.Abort && !r.state.begun():
		return r.giveUp(ctx)
	case r.Abort && !r.state.aborting():
		err = r.turnBack(ctx)
	case r.state.FromNothing && !r.state.begun():
		err = r.enable(ctx)
		if r.DryRun {
			return err
		}
	}
	if err != nil {
		return err
	}
	if err := r.prepare(ctx); err != nil || r.DryRun {
		return err
	}
	if err := r.begin(ctx); err != nil {
		return err
	}
	return r.takeSteps(ctx)
}

func (r *rotation) takeSteps(ctx context.Context) error {
	var announced Stage
	repeats := map[Stage]int{}
	for {
		s, err := r.decide(ctx)
		if err != nil {
			return err
		}
		if s.action == finish {
			return r.finish(ctx)
		}
		if s.action == deployFile || s.action == migrateObjects {
			repeats[s.stage()]++
		}
		if repeats[s.stage()] > maxRepeats {
			return pass(s.String(), stageUndone(s.stage()))
		}
		if r.stageOf(s) != announced {
			announced = r.stageOf(s)
			r.Starting(r.plan())
		}
		if err := r.take(ctx, s); err != nil {
			return err
		}
	}
}

func (r *rotation) stageOf(s step) Stage {
	if r.state.aborting() {
		return Abort
	}
	return s.stage()
}

func (r *rotation) take(ctx context.Context, s step) error {
	if s.action == deployFile {
		return r.deploy(ctx, s)
	}
	r.state.Deploying = originalFile // The last deploy is over: any other step needs every server ready, with its file.
	if err := r.save(); err != nil {
		return err
	}
	switch s.action {
	case awaitKeyID:
		return r.awaitKeyID(ctx)
	case migrateObjects:
		return r.migrate(ctx)
	case verifyObjects:
		return r.verify(ctx)
	default:
		return r.checkRemoval(ctx)
	}
}

// save does nothing before the user has agreed.
func (r *rotation) save() error {
	if !r.underway {
		return nil
	}
	return r.files.saveState(r.state)
}

func (r *rotation) finish(ctx context.Context) error {
	r.done = len(r.plan().Stages)
	for _, name := range r.state.Servers.forgotten() {
		r.warn(fmt.Sprintf("The API server %s was given up. If it comes back, it cannot read the cluster without %s.", name, r.files.path))
	}
	if r.state.aborting() {
		if err := errors.Join(r.files.archive(r.state), r.keepOriginal()); err != nil {
			return err
		}
	}
	if err := r.cluster.releaseLease(ctx, r.state.ID); err != nil {
		return err
	}
	r.files.tidyArchives(r.state)
	err := r.files.removeState()
	r.result.Unfinished = err != nil
	return err
}

func stageUndone(stage Stage) verdict.Finding {
	return verdict.Finding{
		Verdict: verdict.Blocked,
		Kind:    kindStageUndone,
		Message: fmt.Sprintf("the stage %s was undone %d times", stage, maxRepeats),
		Remedy: verdict.Remedy{
			Action: "Make the deploy reach every API server, and stop whatever puts an earlier file or earlier values back",
		},
	}
}

func (r *rotation) warn(warnings ...string) {
	for _, warning := range warnings {
		if !slices.Contains(r.result.Warnings, warning) {
			r.result.Warnings = append(r.result.Warnings, warning)
		}
	}
}
