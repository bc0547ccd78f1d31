package rotate

import (
	"context"
	"errors"

	keycheck "github.com/svm-controller/svm-controller/internal/keys/check"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

var errNotConfirmed = errors.New("not confirmed")

// prepare changes neither the file nor the cluster. Before the first deploy, it refuses what would stop the rotation later.
func (r *rotation) prepare(ctx context.Context) error {
	// The archive is what brings the servers back if they are down, and a rotation in format 1 has none until its end.
	if r.state.begun() && !r.DryRun && !r.Abort {
		if err := r.files.archive(r.state); err != nil {
			return err
		}
	}
	if r.state.begun() && !r.DryRun {
		if err := r.awaitEarlierDeploy(ctx); err != nil {
			return err
		}
	}
	if _, err := r.decide(ctx); err != nil || r.state.begun() {
		return err
	}
	if err := r.checkStart(ctx); err != nil {
		return err
	}
	if r.state.followsKMS() && !r.result.Resumed && r.KMSKeyID == "" {
		return r.noteKeyIDs(ctx)
	}
	return nil
}

func (r *rotation) checkStart(ctx context.Context) error {
	if err := selection.CheckFields(ctx, r.cluster.Clients, r.parsed[r.state.last()]); err != nil {
		return err
	}
	// Each check relies on the ones before it having passed, and costs more than they do.
	for _, check := range []func(context.Context) ([]verdict.Finding, error){
		r.checkMode,
		r.cluster.checkLeasePermissions,
		r.checkFirstFile,
		r.checkReach,
		r.rehearseMigration,
	} {
		findings, err := check(ctx)
		if err != nil {
			return err
		}
		if err := pass(r.goal(), findings...); err != nil {
			return err
		}
	}
	return nil
}

func (r *rotation) confirm() error {
	if r.Confirm(r.plan()) != nil {
		return migrate.RefusedError{Err: errNotConfirmed}
	}
	return nil
}

// begin saves the state before it takes the Lease, so that no Lease is left which nobody can claim.
func (r *rotation) begin(ctx context.Context) error {
	if r.underway {
		return nil
	}
	if err := r.confirm(); err != nil {
		return err
	}
	r.underway = true
	if err := r.save(); err != nil || r.result.Resumed {
		return err
	}
	err := r.cluster.holdLease(ctx, r.state.ID, r.files.path)
	if errors.As(err, new(migrate.RefusedError)) {
		return errors.Join(err, r.files.removeState())
	}
	r.result.Unfinished = true
	return err
}

// checkFirstFile has to show that the user's file is the servers', and that the first to be deployed reads all that is stored.
func (r *rotation) checkFirstFile(ctx context.Context) ([]verdict.Finding, error) {
	if r.state.followsKMS() {
		return nil, nil
	}
	o := keycheck.Options{Next: r.parsed[min(r.state.start()+1, writingFile)], Current: r.parsed[originalFile]}
	if r.state.FromNothing && !r.underway {
		o.Current = nil
	}
	return r.checkFile(ctx, o)
}
