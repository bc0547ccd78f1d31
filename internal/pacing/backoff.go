package pacing

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/apierror"
)

// Backoff returns the delay after that many failures in a row: about 50 ms at
// first, doubling to about 3 s, so that the end of an outage is noticed soon.
func Backoff(failures int) time.Duration {
	return wait.Jitter(50*time.Millisecond<<min(max(failures-1, 0), 6), 0.2)
}

// RetryLimit returns how long errors of a class are retried. unlimited ones are
// outages, which end by themselves or by the caller's deadline.
func RetryLimit(class apierror.Class, timeout time.Duration) (limit time.Duration, unlimited bool) {
	switch class {
	case apierror.Unreachable, apierror.Throttled:
		return 0, true
	case apierror.DependencyDown, apierror.Unexplained:
		return timeout, false
	case apierror.Denied, apierror.Local:
		return min(apierror.DeniedPatience, timeout), false
	default:
		return 0, false
	}
}

// Sleep waits, or returns the context's cause.
func Sleep(ctx context.Context, clock clock.Clock, duration time.Duration) error {
	if duration > 0 {
		timer := clock.NewTimer(duration)
		defer timer.Stop()
		select {
		case <-timer.C():
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
