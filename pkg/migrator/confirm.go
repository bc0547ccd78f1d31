package migrator

import (
	"context"
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

const targetMoved = "the storage version or the CRD changed during the migration"

// confirmer decides whether the work of a pass counts.
type confirmer struct {
	request    Request
	find       func(context.Context) (found target, missing string, err error)
	judge      func(context.Context, target, passResult) (assurance.Verdict, error)
	audit      func(context.Context, passResult) error
	awaitBatch func(context.Context) error
	status     *reporter
	foundStale bool // Stale objects have been found once already.
}

// confirm returns nil only if the work is a success.
func (c *confirmer) confirm(ctx context.Context, t target, done passResult) error {
	c.status.update(func(s *Status) {
		s.Reason, s.Message, s.EstimatedCompletion = ReasonConfirming, "checking that the target has not moved", time.Time{}
	})
	if err := c.awaitBatch(ctx); err != nil {
		return err
	}
	// This comes first, since a target that moved can be the cause of failures.
	now, missing, err := c.find(ctx)
	switch {
	case err != nil:
		return err
	case missing != "":
		return startOver(missing)
	case now.form() != t.form():
		return startOver(targetMoved)
	case now.specWrite() != t.specWrite():
		return startOver(specRewritten)
	}
	if err := unfinished(c.status.get(), done.unlisted, c.request.DryRun); err != nil || c.request.DryRun {
		return err
	}
	v, err := c.judge(ctx, t, done)
	if err == nil && v.Redo == "" {
		err = c.audit(ctx, done)
	}
	if err != nil {
		return err
	}
	return c.accept(v)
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

func (c *confirmer) accept(v assurance.Verdict) error {
	switch {
	case v.Redo != "":
		return startOver(v.Redo)
	case v.Stale > 0 && !c.foundStale:
		c.foundStale = true
		return startOver(fmt.Sprintf("%d objects were still stale afterwards", v.Stale))
	case v.Stale > 0:
		c.status.update(func(s *Status) {
			s.Checkpoint = "" // A retry must not skip them.
			for _, key := range v.StaleObjects[:min(len(v.StaleObjects), maxReports)] {
				s.Failures = append(s.Failures, newReport(key, FailureStale, "still stored in the old form after it was written twice"))
			}
		})
		return failf(ReasonStaleObjects, "%d objects are still stale after two passes: %s", v.Stale, v.Reason)
	}
	if !v.Level.Reaches(assurance.Level(c.request.MinAssurance)) {
		return failf(ReasonAssuranceTooLow, "every object was written, but the assurance is %s and not %s: %s", v.Level, c.request.MinAssurance, v.Reason)
	}
	counts := c.status.get().Counts
	if v.Encrypted && c.request.Encryption.expectation() == (encryption.Expectation{}) && counts.Rewritten == 0 && counts.Current > 0 {
		c.status.warn("nothing needed rewriting. If the encryption configuration was just edited, the API servers may not have loaded it: " +
			"a reload takes up to a minute, and an invalid file never loads. Name the expected key, and the migration waits for it")
	}
	c.status.update(func(s *Status) {
		s.Assurance, s.AssuranceMessage, s.WriteKeyProof = Assurance(v.Level), safetext.Clip(v.Reason, maxMessage), v.WriteKeyProof
		s.ServerFingerprint = v.Servers.String()
	})
	return nil
}
