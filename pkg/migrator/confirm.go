package migrator

import (
	"context"
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/internal/proof"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

// confirm returns nil only if the work is a success.
func (r *run) confirm(ctx context.Context, t target, done work) error {
	r.status.update(func(s *Status) {
		s.Reason, s.Message, s.EstimatedCompletion = ReasonConfirming, "checking that the target has not moved", time.Time{}
	})
	if err := r.awaitCompany(ctx); err != nil {
		return err
	}
	// This comes first, since a target that moved can be the cause of failures.
	now, missing, err := r.find(ctx)
	switch {
	case err != nil:
		return err
	case missing != "":
		return startOver(missing)
	case now.form() != t.form():
		return startOver("the storage version or the CRD changed during the migration")
	}
	if err := unfinished(r.status.get(), done.gap, r.request.DryRun); err != nil || r.request.DryRun {
		return err
	}
	var verdict proof.Verdict
	err = r.persist(ctx, checkingServers, ReasonRequestFailed, func() (err error) {
		verdict, err = r.prover.Confirm(ctx, r.subject(t), done.servers, done.endedAt)
		return err
	})
	if err != nil {
		return err
	}
	return r.accept(verdict)
}

// unfinished returns the failure of a pass that left objects behind.
func unfinished(status Status, gap *Error, dryRun bool) error {
	counts := status.Counts
	switch {
	case gap != nil:
		return failf(gap.Reason, "%s. Of the %d objects that were found, %d failed", gap.Message, counts.Total, counts.Failed)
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

func (r *run) accept(verdict proof.Verdict) error {
	switch {
	case verdict.Redo != "":
		return startOver(verdict.Redo)
	case verdict.Stale > 0 && !r.foundStale:
		r.foundStale = true
		return startOver(fmt.Sprintf("%d objects were still stale afterwards", verdict.Stale))
	case verdict.Stale > 0:
		r.status.update(func(s *Status) {
			s.Checkpoint = "" // A retry must not skip them.
			for _, key := range verdict.StaleObjects[:min(len(verdict.StaleObjects), maxReports)] {
				s.Failures = append(s.Failures, newReport(key, FailureStale, "still stored in the old form after it was written twice"))
			}
		})
		return failf(ReasonStaleObjects, "%d objects are still stale after two passes: %s", verdict.Stale, verdict.Reason)
	}
	counts := r.status.get().Counts
	if verdict.Encrypted && r.request.Encryption == (Encryption{}) && counts.Rewritten == 0 && counts.Current > 0 {
		r.status.warn("nothing needed rewriting. If the encryption configuration was just edited, the API servers may not have loaded it: " +
			"a reload takes up to a minute, and an invalid file never loads. Name the expected key, and the migration waits for it")
	}
	r.status.update(func(s *Status) {
		s.Assurance, s.AssuranceMessage = Assurance(verdict.Assurance), safetext.Clip(verdict.Reason, maxMessage)
	})
	return nil
}
