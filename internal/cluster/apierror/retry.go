package apierror

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// retryPatience ends the retries early when each request is slow, as when a webhook times out.
const retryPatience = 10 * time.Second

// Retry repeats a read for about three seconds while its error may pass by itself, and returns the last error.
// It is for a command that someone waits for, which must answer Unknown rather than sit out an outage.
func Retry(ctx context.Context, read func() error) error {
	patience, cancel := context.WithTimeout(ctx, retryPatience)
	defer cancel()
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.1, Steps: 6}
	mayPass := func(err error) bool {
		passing := []Class{Unreachable, Throttled, DependencyDown, Unexplained}
		return patience.Err() == nil && slices.Contains(passing, Classify(err))
	}
	var last error
	// OnError would turn a cancelled context into nil, so the error is taken from the read itself.
	_ = retry.OnError(backoff, mayPass, func() error {
		last = read()
		return last
	})
	return last
}

// Retried is Retry for a read with a result.
func Retried[Result any](ctx context.Context, read func() (Result, error)) (result Result, err error) {
	err = Retry(ctx, func() (err error) {
		result, err = read()
		return err
	})
	return result, err
}

// RetryLimit returns how long errors of a class are retried. Outages are retried without limit:
// they end by themselves, or by the caller's deadline.
func RetryLimit(class Class, timeout time.Duration) (limit time.Duration, unlimited bool) {
	switch class {
	case Unreachable, Throttled:
		return 0, true
	case DependencyDown, Unexplained:
		return timeout, false
	case Denied, Local:
		return min(DeniedPatience, timeout), false
	default:
		return 0, false
	}
}
