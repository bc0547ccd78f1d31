package rotate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/keycheck"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/pacing"
)

// An unknown verdict is asked for again, since traffic or a server that has just started can be the cause.
const (
	attempts     = 3
	attemptPause = 2 * time.Second
)

// prepareNew refuses, before anything is changed, what would stop the rotation later.
func (r *rotation) prepareNew(ctx context.Context) error {
	state, err := r.cluster.state(ctx)
	if err != nil {
		return err
	}
	if state.Gap != "" {
		return fmt.Errorf("a rotation has to see every API server: %s", state.Gap)
	}
	if r.state.Cluster, err = r.cluster.id(ctx); err != nil {
		return err
	}
	if err := r.cluster.checkLease(ctx, r.state.ID); err != nil {
		return err
	}
	r.warnOfLimits(state)
	if r.state.stage() == WaitForKeyID {
		return r.noteKeyIDs(ctx, state)
	}
	return r.requireSafe(ctx, readingFile, false)
}

func (r *rotation) warnOfLimits(state apiservers.State) {
	if len(r.state.Files) > 1 && slices.ContainsFunc(state.Servers, func(s apiservers.Server) bool { return s.ConfigHash == "" }) {
		r.warn("The API servers show no hash of their file, as before Kubernetes 1.34. One that restarts or reloads after a deploy is taken to have it.")
	}
	if len(r.Migrate.Engine.Etcd.Servers) == 0 && r.state.file(originalFile).Covers(schema.GroupResource{Resource: "*"}) {
		r.warn("The file has a wildcard, which covers values that only etcd shows. Without --etcd-servers, the rotation stops when it comes to verify them.")
	}
	if len(r.Migrate.Engine.Etcd.Servers) == 0 && slices.ContainsFunc(state.Servers, func(s apiservers.Server) bool { return s.LostEtcd }) {
		r.warn("An API server has lost its connection to etcd since it started. Without --etcd-servers, or a deploy that restarts it, the rotation stops when it comes to verify.")
	}
}

// prepareResumed objects only to what it sees. A failed deploy can leave the servers in any state, and must be repeated all the same.
func (r *rotation) prepareResumed(ctx context.Context) error {
	id, err := r.cluster.id(ctx)
	switch {
	case err != nil && r.state.Reloads != nil:
		r.Note("No API server answers, so the file is deployed again: " + err.Error())
		return ctx.Err()
	case err != nil:
		return err
	case id != r.state.Cluster:
		return blockedf("%s is of a rotation in another cluster: check the kubeconfig and its context", r.files.statePath())
	}
	if state, err := r.cluster.state(ctx); err == nil {
		r.warnOfLimits(state)
	}
	if err := r.cluster.checkLease(ctx, r.state.ID); errors.As(err, new(migrate.RefusedError)) || r.state.Reloads == nil {
		return err
	}
	if err := r.checkOnce(ctx, r.state.stageFile(), false); errors.As(err, new(migrate.RefusedError)) {
		return err
	}
	return ctx.Err()
}

func (r *rotation) requireSafe(ctx context.Context, index int, currentChecked bool) error {
	for attempt := 1; ; attempt++ {
		err := r.checkOnce(ctx, index, currentChecked)
		if err == nil || errors.As(err, new(migrate.RefusedError)) || attempt == attempts {
			return err
		}
		if err := pacing.Sleep(ctx, r.cluster.clock, attemptPause); err != nil {
			return err
		}
	}
}

// checkOnce holds a file against the one before it.
func (r *rotation) checkOnce(ctx context.Context, index int, currentChecked bool) error {
	report, err := keycheck.Run(ctx, r.cluster.config, keycheck.Options{
		Next: r.state.file(index), Current: r.state.file(index - 1), Etcd: r.etcd(), UseKMS: r.UseKMS, CurrentChecked: currentChecked, Clock: r.cluster.clock,
	})
	switch {
	case err != nil:
		return err
	case report.OtherFile > 0 && r.result.Unfinished:
		return blockedf("%d API servers have loaded a file that is not of this stage, or the one before it. %s", report.OtherFile, r.howToGiveUp())
	case report.OtherFile > 0: // It may have a key that this one lacks, which no archive would then keep.
		return blockedf("%d API servers have loaded another file than %s (%s). Rotate the very file that they run, or check and deploy this one first",
			report.OtherFile, r.files.path, encryption.ShortHash(r.state.file(index-1).Hash))
	}
	return errorFor(report.Judgement, "the next file is not shown to be safe to deploy", report.Advice...)
}

func errorFor(j assurance.Judgement, what string, advice ...string) error {
	err := errors.New(strings.Join(slices.Concat([]string{what + ":"}, j.Reasons, advice), "\n"))
	switch j.Verdict {
	case assurance.Safe:
		return nil
	case assurance.Unsafe:
		return migrate.RefusedError{Err: err}
	default:
		return err
	}
}
