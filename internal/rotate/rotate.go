// Package rotate is the operation that takes a cluster from its encryption keys to a new one, in stages that it carries on after any interruption.
package rotate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/selection"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// Stage is one step of a rotation. The words are part of the plugin's output, and of the state file.
type Stage string

// The stages, in order. A rotation has some of them.
const (
	AddKey       Stage = "AddKey"
	WriteKey     Stage = "WriteKey"
	WaitForKeyID Stage = "WaitForKeyID"
	Migrate      Stage = "Migrate"
	Verify       Stage = "Verify"
	RemoveKey    Stage = "RemoveKey"
)

// Options configure Run. The functions, and the clock and progress in Migrate, must be set.
type Options struct {
	// Path is the EncryptionConfiguration that the servers run. It is rewritten at each stage.
	Path string
	// Provider is empty to keep each rule's. KMSEndpoint goes with kms.
	Provider, KMSEndpoint string
	// KMSKeyID, if set, is the one to wait for.
	KMSKeyID       string
	UseKMS, DryRun bool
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

func (o Options) etcd() storage.EtcdConfig { return storage.EtcdConfig(o.Migrate.Engine.Etcd) }

// Plan is what a rotation does, and how far it has come.
type Plan struct {
	Stages []Stage
	// Done counts the finished stages.
	Done int
	// Resumed means that an earlier run began it.
	Resumed          bool
	Resources        []string
	NewKeys, OldKeys []encryption.Key
	// Archive is the file that keeps the OldKeys.
	Archive string
}

// Result has no Stages if the run ended before there was a plan.
type Result struct {
	Plan
	Migrations migrate.Migrations
	Warnings   []string
	// Unfinished means that the state is saved, for another run to carry on.
	Unfinished bool
}

func blockedf(format string, args ...any) error {
	return migrate.RefusedError{Err: fmt.Errorf(format, args...)}
}

// rotation is one run.
type rotation struct {
	Options
	files   *files
	state   *state
	cluster *cluster
	result  Result
}

// Run plans a rotation or finds the unfinished one, and carries it out.
func Run(ctx context.Context, config *rest.Config, o Options) (_ Result, err error) {
	r := &rotation{Options: o}
	if r.files, err = openFiles(o.Path, !o.DryRun); err != nil {
		return Result{}, err
	}
	defer r.files.close()
	if r.state, r.result.Resumed, err = r.loadOrPlan(); err != nil {
		return Result{}, selection.InputError{Err: err}
	}
	if r.cluster, err = newCluster(config, o.Migrate.Engine.Clock, o.Note); err != nil {
		return Result{}, err
	}
	defer r.cluster.close()
	r.result.Unfinished = r.result.Resumed
	err = r.run(ctx)
	r.result.Plan = r.plan()
	return r.result, err
}

func (r *rotation) run(ctx context.Context) error {
	prepare := r.prepareNew
	if r.result.Resumed {
		prepare = r.prepareResumed
	}
	if err := prepare(ctx); err != nil || r.DryRun {
		return err
	}
	if err := r.Confirm(r.plan()); err != nil {
		return migrate.RefusedError{Err: err}
	}
	if err := r.begin(ctx); err != nil {
		return err
	}
	steps := map[Stage]func(context.Context) error{
		AddKey: r.rollOut, WriteKey: r.rollOut, WaitForKeyID: r.waitForKeyID, Migrate: r.migrate, Verify: r.verify, RemoveKey: r.rollOut,
	}
	for r.state.stage() != "" {
		r.Starting(r.plan())
		if err := steps[r.state.stage()](ctx); err != nil {
			return err
		}
		r.state.Done, r.state.Reloads = r.state.Done+1, nil
		if err := r.files.saveState(r.state); err != nil {
			return err
		}
	}
	return r.finish(ctx)
}

// begin saves the state before it takes the Lease, so that no Lease is left which nobody can claim.
func (r *rotation) begin(ctx context.Context) error {
	if r.result.Resumed {
		return nil
	}
	if err := r.files.saveState(r.state); err != nil {
		return err
	}
	err := r.cluster.holdLease(ctx, r.state.ID, r.files.path)
	if errors.As(err, new(migrate.RefusedError)) {
		return errors.Join(err, r.files.removeState())
	}
	r.result.Unfinished = true
	return err
}

func (r *rotation) finish(ctx context.Context) error {
	err := r.cluster.releaseLease(ctx, r.state.ID)
	if err == nil {
		err = r.files.removeState()
	}
	r.result.Unfinished = err != nil
	return err
}

func (r *rotation) plan() Plan {
	first, last := r.state.file(0), r.state.file(len(r.state.Files)-1)
	p := Plan{Stages: r.state.stages(), Done: r.state.Done, Resumed: r.result.Resumed, NewKeys: last.KeysNotIn(first), OldKeys: first.KeysNotIn(last)}
	for _, entry := range last.Entries {
		if key, _ := last.WriteKey(entry); key != encryption.Plaintext() {
			p.Resources = append(p.Resources, encryption.EntryName(entry))
		}
	}
	if len(p.OldKeys) > 0 {
		p.Archive = r.files.archivePath(r.state.ID)
	}
	return p
}

func (r *rotation) warn(warnings ...string) {
	for _, warning := range warnings {
		if !slices.Contains(r.result.Warnings, warning) {
			r.result.Warnings = append(r.result.Warnings, warning)
		}
	}
}
