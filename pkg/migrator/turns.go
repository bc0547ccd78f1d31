package migrator

import (
	"context"
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/internal/pacing"
)

func (r *run) takeSlot(ctx context.Context) error {
	if r.slots.TryAcquire(1) {
		return nil
	}
	r.queued.Add(1)
	defer r.queued.Add(-1)
	r.status.set(ReasonQueued, fmt.Sprintf("waiting for one of %d running migrations to finish", r.options.MaxConcurrent))
	return r.slots.Acquire(ctx, 1)
}

const confirmPeriod = 5 * time.Second

// awaitCompany lets migrations from a long queue confirm together, since they
// can share a survey of the API servers, which costs more than a small migration.
func (r *run) awaitCompany(ctx context.Context) error {
	clock := r.options.Clock
	for next := clock.Now().Truncate(confirmPeriod).Add(confirmPeriod); r.queued.Load() > 0 && clock.Now().Before(next); {
		if err := pacing.Sleep(ctx, clock, min(reportInterval, next.Sub(clock.Now()))); err != nil {
			return err
		}
	}
	return nil
}
