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
	for failures := 0; ; failures++ {
		err := step()
		_, final := errors.AsType[*Error](err)
		_, again := errors.AsType[startOver](err)
		if err == nil || final || again || ctx.Err() != nil {
			return err
		}
		class := apierror.Classify(err)
		if _, seen := firstSeen[class]; !seen {
			firstSeen[class] = r.clock.Now()
		}
		limit, unlimited := apierror.RetryLimit(class, r.retryTimeout)
		if unlimited {
			clear(firstSeen)
		} else if r.clock.Since(firstSeen[class]) >= limit {
			return failf(failureReason(class, giveUp), "%s: %s", what, apierror.Message(err))
		}
		r.showWait(ReasonOutage, what+": "+apierror.Message(err))
		if err := poll.Sleep(ctx, r.clock, max(poll.Backoff(failures+1), apierror.RetryAfter(err))); err != nil {
			return err
		}
	}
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
