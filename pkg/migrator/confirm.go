package migrator

import (
	"context"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

const targetMoved = "the storage version or the CRD changed during the migration"

// confirmer decides whether the work of a pass counts.
type confirmer struct {
	request    Request
	find       func(context.Context) (found target, missing string, err error)
	judge      func(ctx context.Context, t target, done passResult, notBefore time.Time) (assurance.Conclusion, error)
	audit      func(context.Context, passResult) error
	awaitBatch func(context.Context) error
	status     *reporter
	restarts   restarts
}

// confirm returns no error only if the work is a success.
func (c *confirmer) confirm(ctx context.Context, t target, done passResult) (assurance.Conclusion, error) {
	notBefore, err := c.awaitReload(ctx, t, done)
	if err != nil {
		return assurance.Conclusion{}, err
	}
	if err := c.checkTargetAndObjects(ctx, t, done); err != nil {
		return assurance.Conclusion{}, err
	}
	if c.request.DryRun {
		return assurance.Conclusion{}, nil
	}
	conclusion, err := c.judge(ctx, t, done, notBefore)
	if err != nil {
		return assurance.Conclusion{}, err
	}
	if conclusion.Redo == "" {
		if err := c.audit(ctx, done); err != nil {
			return assurance.Conclusion{}, err
		}
	}
	return conclusion, c.accept(conclusion)
}

// awaitReload gives the servers time to load a file that was edited just before the user asked. It returns when the work ended.
func (c *confirmer) awaitReload(ctx context.Context, t target, done passResult) (time.Time, error) {
	if !mustAwaitReload(c.request, t, done, c.status.get().Counts) {
		return done.endedAt, nil
	}
	reloadedBy := c.request.reloadedBy()
	c.status.update(func(s *Status) {
		s.Reason = ReasonConfirming
		s.EstimatedCompletion = reloadedBy
		s.Message = "some objects were already under the write key, and the API servers load new keys only once a minute: " +
			"waiting for that, in case one is on its way. Name the key with spec.encryption.keyName to skip this wait"
	})
	return reloadedBy, poll.Sleep(ctx, c.status.clock, reloadedBy.Sub(c.status.clock.Now()))
}

// reloadedBy is when the API servers will have loaded a file that was edited before the user asked.
func (r Request) reloadedBy() time.Time { return r.AskedAt.Add(assurance.ReloadPeriod) }

// mustAwaitReload reports whether a pass that would be a success may have ended before the servers loaded the key that it was meant for.
func mustAwaitReload(request Request, t target, done passResult, counts Counts) bool {
	failed := counts.Failed > 0 || done.unlisted != nil
	if request.DryRun || failed || done.endedAt.After(request.reloadedBy()) {
		return false
	}
	return t.servers.MayPrecedeReload(assurance.Outcomes{
		Rewritten:         counts.Rewritten,
		Current:           counts.Current,
		NewStorageVersion: t.needsTrim(),
	})
}

func (c *confirmer) checkTargetAndObjects(ctx context.Context, t target, done passResult) error {
	c.status.update(func(s *Status) {
		s.Reason = ReasonConfirming
		s.Message = "checking that the storage version and the write key have not changed"
		s.EstimatedCompletion = time.Time{}
	})
	if err := c.awaitBatch(ctx); err != nil {
		return err
	}
	// This comes first, since a target that moved can be the cause of failures.
	now, missing, err := c.find(ctx)
	if err != nil {
		return err
	}
	if missing != "" {
		return startOver(missing)
	}
	if moved := t.movedTo(now); moved != "" {
		return startOver(moved)
	}
	return unfinished(c.status.get(), done.unlisted, c.request.DryRun)
}

// unfinished returns the failure of a pass that left objects behind.
func unfinished(status Status, unlisted *Error, dryRun bool) error {
	counts := status.Counts
	switch {
	case unlisted != nil:
		return failf(unlisted.Reason, "%s. Of the %d objects that were found, %d failed", unlisted.Message, counts.Total, counts.Failed)
	case counts.Failed > 0:
		verb, first := "could", status.Failures[0]
		if dryRun {
			verb = "would"
		}
		return failf(ReasonObjectsFailed, "%d of %d objects %s not be rewritten; the first is %s: %s",
			counts.Failed, counts.Total, verb, first.key(), first.Message)
	default:
		return nil
	}
}

// accept puts the ruling into the status, and returns its error.
func (c *confirmer) accept(conclusion assurance.Conclusion) error {
	decided := rule(conclusion, assurance.Level(c.request.MinAssurance), c.restarts)
	c.restarts = decided.restarts
	if decided.dropCheckpoint {
		c.status.update(func(s *Status) {
			s.Checkpoint = ""
			s.Failures = append(s.Failures, decided.failures...)
		})
	}
	if decided.err != nil {
		return decided.err
	}
	if keyMayBeUnloaded(c.request, conclusion, c.status.get().Counts) {
		c.status.warn("nothing needed rewriting. If the encryption configuration was just edited, the API servers may not have loaded it: " +
			"that takes a restart unless they reload by themselves, and an invalid file never loads. " +
			"Name the key with spec.encryption.keyName, and the migration waits for it")
	}
	c.status.update(func(s *Status) {
		s.Assurance = Assurance(conclusion.Level)
		s.AssuranceMessage = safetext.Clip(conclusion.Reason, maxMessage)
		s.WriteKeyProof = conclusion.WriteKeyProof
		s.ServerFingerprint = conclusion.Servers.String()
	})
	return nil
}

// keyMayBeUnloaded reports whether a success looks like that of a user who has edited a file which the servers have not loaded.
func keyMayBeUnloaded(request Request, conclusion assurance.Conclusion, counts Counts) bool {
	expectsNothing := request.Encryption.expectation() == keyconfig.Expectation{}
	allWereCurrent := counts.Rewritten == 0 && counts.Current > 0
	return conclusion.Encrypted && expectsNothing && allWereCurrent
}
