// Package namequeue is the work queue of a controller that has one worker.
package namequeue

import (
	"context"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
)

// Queue holds the names of objects.
type Queue struct {
	workqueue.TypedRateLimitingInterface[string]
}

// New returns a queue that shuts down when ctx ends. The wait after a failure doubles from backoff to maxBackoff.
// A nil clock is the real one.
func New(ctx context.Context, clock clock.WithTicker, backoff, maxBackoff time.Duration) Queue {
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](backoff, maxBackoff),
		workqueue.TypedRateLimitingQueueConfig[string]{Clock: clock})
	context.AfterFunc(ctx, queue.ShutDown)
	return Queue{queue}
}

// Work syncs each name until the queue is shut down or ctx ends. A name that fails is reported, and tried again.
func (q Queue) Work(ctx context.Context, sync func(context.Context, string) error, report func(name string, err error)) {
	for name, done := q.Get(); !done && ctx.Err() == nil; name, done = q.Get() {
		err := sync(ctx, name)
		if err == nil {
			q.Forget(name)
		} else if ctx.Err() == nil {
			report(name, err)
			q.AddRateLimited(name)
		}
		q.Done(name)
	}
}
