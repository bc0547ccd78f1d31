package migrator

import (
	"context"
	"errors"
	"time"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/pacing"
)

// patience returns how long errors of a class are retried. unlimited ones are
// outages, which end by themselves or by the caller's deadline.
func (o Options) patience(class apierror.Class) (limit time.Duration, unlimited bool) {
	switch class {
	case apierror.Unreachable, apierror.Throttled:
		return 0, true
	case apierror.DependencyDown, apierror.Unexplained:
		return o.RetryTimeout, false
	case apierror.Denied:
		return min(apierror.DeniedPatience, o.RetryTimeout), false
	default:
		return 0, false
	}
}

// persist repeats a step through outages, with the cause in the status. When
// patience runs out, the migration fails for the given reason.
func (r *run) persist(ctx context.Context, what string, giveUp Reason, step func() error) error {
	defer r.status.release()
	began := r.options.Clock.Now()
	for failures := 0; ; failures++ {
		err := step()
		_, final := errors.AsType[*Error](err)
		_, again := errors.AsType[startOver](err)
		if err == nil || final || again || ctx.Err() != nil {
			return err
		}
		class := apierror.Classify(err)
		if limit, unlimited := r.options.patience(class); unlimited {
			began = r.options.Clock.Now()
		} else if r.options.Clock.Since(began) >= limit {
			return failf(failureReason(class, giveUp), "%s: %s", what, apierror.Message(err))
		}
		r.status.hold(ReasonOutage, what+": "+apierror.Message(err))
		if err := pacing.Sleep(ctx, r.options.Clock, max(pacing.Backoff(failures+1), apierror.RetryAfter(err))); err != nil {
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
