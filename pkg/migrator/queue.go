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
	// lastWritersWait is how long a batch waits for the migrations that were last in a backlog.
	lastWritersWait = time.Second
	// quietWait is how long a wait for the counters goes unreported. Without it, migrations
	// that all wait for a rollout would keep changing their reason.
	quietWait = 3 * time.Second
)

// queue is where the migrations of one Migrator wait for each other.
type queue struct {
	size            int
	slots, counters *semaphore.Weighted
	// checking counts the migrations that read the API servers before they ask for a slot, waiting those
	// that have asked, and writing those that have one.
	checking, waiting, writing atomic.Int32
	clock                      clock.Clock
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
	if !q.slots.TryAcquire(1) {
		if err := q.awaitSlot(ctx, status); err != nil {
			return err
		}
	}
	q.writing.Add(1)
	return nil
}

func (q *queue) awaitSlot(ctx context.Context, status *reporter) error {
	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	status.set(ReasonQueued, fmt.Sprintf("waiting for one of %d running migrations to finish", q.size))
	return q.slots.Acquire(ctx, 1)
}

func (q *queue) releaseSlot() {
	q.writing.Add(-1)
	q.slots.Release(1)
}

// backlogged reports whether more migrations want a slot than there are, so that the API server has enough to do.
func (q *queue) backlogged() bool {
	return int(q.checking.Load()+q.waiting.Load()+q.writing.Load()) > q.size
}

// awaitBatch has migrations confirm together while there is a backlog,
// because reading every API server's metrics costs more than a small migration.
func (q *queue) awaitBatch(ctx context.Context) error {
	nextBatch := q.clock.Now().Truncate(batchPeriod).Add(batchPeriod)
	var backlogSeen time.Time
	return poll.UntilPaced(ctx, q.clock, func() (time.Duration, bool, error) {
		now := q.clock.Now()
		if q.backlogged() {
			backlogSeen = now
		}
		othersFollow := now.Sub(backlogSeen) < lastWritersWait && q.waiting.Load()+q.writing.Load() > 0
		left := nextBatch.Sub(now)
		return min(reportInterval, left), !othersFollow || left <= 0, nil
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
