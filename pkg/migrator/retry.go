package migrator

import (
	"context"
	"errors"
	"time"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
)

// retry repeats a step through outages, with the cause in the status.
// Once an error has lasted too long, the migration fails for the given reason.
func (r *reporter) retry(ctx context.Context, what string, giveUp Reason, step func() error) error {
	defer func() {
		if ctx.Err() == nil {
			r.clearWait()
		}
	}()
	// Each class has its own patience. A starting server can hold a request for seconds before it answers with its first 403.
	firstSeen := map[apierror.Class]time.Time{}
	failures := 0
	return poll.UntilPaced(ctx, r.clock, func() (time.Duration, bool, error) {
		err := step()
		if err == nil || isDecision(err) || ctx.Err() != nil {
			return 0, true, err
		}
		class := apierror.Classify(err)
		if _, seen := firstSeen[class]; !seen {
			firstSeen[class] = r.clock.Now()
		}
		limit, unlimited := apierror.RetryLimit(class, r.retryTimeout)
		if unlimited {
			clear(firstSeen)
		} else if r.clock.Since(firstSeen[class]) >= limit {
			return 0, true, failf(failureReason(class, giveUp), "%s: %s", what, apierror.Message(err))
		}
		r.showWait(ReasonOutage, what+": "+apierror.Message(err))
		failures++
		return max(poll.Backoff(failures), apierror.RetryAfter(err)), false, nil
	})
}

// isDecision reports whether an error is a step's decision to fail or to start over, and not a request that went wrong.
func isDecision(err error) bool {
	_, final := errors.AsType[*Error](err)
	_, again := errors.AsType[startOver](err)
	return final || again
}

func failureReason(class apierror.Class, otherwise Reason) Reason {
	switch class {
	case apierror.Denied:
		return ReasonForbidden
	case apierror.EtcdFull:
		return ReasonEtcdFull
	default:
		return otherwise
	}
}
