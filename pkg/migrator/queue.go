package migrator

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
)

const (
	// batchPeriod is the longest that a migration waits to confirm with others.
	batchPeriod = 10 * time.Second
	// quietWait is how long a wait for the counters goes unreported. Without it, migrations
	// that all wait for a rollout would keep changing their reason.
	quietWait = 3 * time.Second
)

// queue is where the migrations of one Migrator wait for each other.
type queue struct {
	size            int
	slots, counters *semaphore.Weighted
	waiting         atomic.Int32 // Migrations that wait for a slot.
	clock           clock.Clock
}

func newQueue(size int, clock clock.Clock) *queue {
	return &queue{
		size:     size,
		slots:    semaphore.NewWeighted(int64(size)),
		counters: semaphore.NewWeighted(1),
		clock:    clock,
	}
}

// acquireSlot waits until one more migration may list and write.
func (q *queue) acquireSlot(ctx context.Context, status *reporter) error {
	if q.slots.TryAcquire(1) {
		return nil
	}
	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	status.set(ReasonQueued, fmt.Sprintf("waiting for one of %d running migrations to finish", q.size))
	return q.slots.Acquire(ctx, 1)
}

// backlogged reports whether migrations are waiting for a slot, so that the API server has enough to do.
func (q *queue) backlogged() bool { return q.waiting.Load() > 0 }

// awaitBatch has migrations confirm together while there is a backlog,
// because reading every API server's metrics costs more than a small migration.
func (q *queue) awaitBatch(ctx context.Context) error {
	nextBatch := q.clock.Now().Truncate(batchPeriod).Add(batchPeriod)
	return poll.UntilPaced(ctx, q.clock, func() (time.Duration, bool, error) {
		left := nextBatch.Sub(q.clock.Now())
		return min(reportInterval, left), !q.backlogged() || left <= 0, nil
	})
}

// lockCounters makes migrations that probe for the write key run one at a time on API servers whose
// counters add all resources together, since each would drown the proof of the others.
func (q *queue) lockCounters(ctx context.Context, status *reporter) error {
	stopReporting := background(ctx, func(ctx context.Context) {
		if poll.Sleep(ctx, q.clock, quietWait) == nil {
			status.set(ReasonQueued, "waiting for another migration to a key, since these API servers count all resources together")
		}
	})
	defer stopReporting()
	return q.counters.Acquire(ctx, 1)
}
