package migrator

import (
	"context"
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

const targetMoved = "the storage version or the CRD changed during the migration"

// maxPassingDoubts is how often a migration starts over because servers came and went under it.
const maxPassingDoubts = 5

// confirmer decides whether the work of a pass counts.
type confirmer struct {
	request       Request
	find          func(context.Context) (found target, missing string, err error)
	judge         func(ctx context.Context, t target, done passResult, notBefore time.Time) (assurance.Conclusion, error)
	audit         func(context.Context, passResult) error
	awaitBatch    func(context.Context) error
	status        *reporter
	foundStale    bool // Stale objects have been found once already.
	passingDoubts int
}

// confirm returns no error only if the work is a success.
func (c *confirmer) confirm(ctx context.Context, t target, done passResult) (assurance.Conclusion, error) {
	notBefore, err := c.awaitReload(ctx, t, done)
	if err == nil {
		err = c.checkTargetAndObjects(ctx, t, done)
	}
	if err != nil || c.request.DryRun {
		return assurance.Conclusion{}, err
	}
	v, err := c.judge(ctx, t, done, notBefore)
	if err == nil && v.Redo == "" {
		err = c.audit(ctx, done)
	}
	if err != nil {
		return assurance.Conclusion{}, err
	}
	return v, c.accept(v)
}

// awaitReload gives the servers time to load a file that was edited just before the user asked. It returns when the work ended.
func (c *confirmer) awaitReload(ctx context.Context, t target, done passResult) (time.Time, error) {
	counts := c.status.get().Counts
	found := assurance.Outcomes{
		Rewritten:         counts.Rewritten,
		Current:           counts.Current,
		NewStorageVersion: t.crd != nil && t.crd.NeedsTrim(writer.FieldManager),
	}
	reloadedBy := c.request.AskedAt.Add(assurance.ReloadPeriod)
	failed := counts.Failed > 0 || done.unlisted != nil
	if c.request.DryRun || failed || !t.servers.MayPrecedeReload(found) || done.endedAt.After(reloadedBy) {
		return done.endedAt, nil
	}
	c.status.update(func(s *Status) {
		s.Reason, s.EstimatedCompletion = ReasonConfirming, reloadedBy
		s.Message = "some objects were already under the write key, and the API servers load new keys only once a minute: " +
			"waiting for that, in case one is on its way. Name the key in encryption.keyName (--key) to skip this wait"
	})
	return reloadedBy, poll.Sleep(ctx, c.status.clock, reloadedBy.Sub(c.status.clock.Now()))
}

func (c *confirmer) checkTargetAndObjects(ctx context.Context, t target, done passResult) error {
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

func (c *confirmer) accept(v assurance.Conclusion) error {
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
	least := assurance.Level(c.request.MinAssurance)
	refusal := assurance.Gate(least).Pass("call it a success", v.BeforeSuccess(least)...)
	if refusal != nil && v.Passing && c.passingDoubts < maxPassingDoubts {
		c.passingDoubts++
		return startOver(v.Reason)
	}
	if v.Doubt.Kind == apiservers.KindCacheDiffers {
		c.status.update(func(s *Status) { s.Checkpoint = "" }) // A retry must not skip what the lists lacked.
		return refuse(ReasonAssuranceTooLow, refusal)
	}
	if refusal != nil {
		return failf(ReasonAssuranceTooLow, "every object was written, but the assurance is %s and not %s: %s", v.Level, least, refusal)
	}
	counts := c.status.get().Counts
	if v.Encrypted && c.request.Encryption.expectation() == (keyconfig.Expectation{}) && counts.Rewritten == 0 && counts.Current > 0 {
		c.status.warn("nothing needed rewriting. If the encryption configuration was just edited, the API servers may not have loaded it: " +
			"that takes a restart unless they reload by themselves, and an invalid file never loads. Name the expected key, and the migration waits for it")
	}
	c.status.update(func(s *Status) {
		s.Assurance, s.AssuranceMessage, s.WriteKeyProof = Assurance(v.Level), safetext.Clip(v.Reason, maxMessage), v.WriteKeyProof
		s.ServerFingerprint = v.Servers.String()
	})
	return nil
}
