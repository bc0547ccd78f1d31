package migrator

import (
	"context"
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/internal/pacing"
)

const (
	// surveyPeriod is the longest that a migration waits for company.
	surveyPeriod = 10 * time.Second
	// quietWait is how long a wait for the counters goes unreported. Without it, migrations
	// that all wait for a rollout would keep changing their reason.
	quietWait = 3 * time.Second
)

// takeSlot waits for a turn to list and write.
func (r *run) takeSlot(ctx context.Context) error {
	if r.slots.TryAcquire(1) {
		return nil
	}
	r.queued.Add(1)
	defer r.queued.Add(-1)
	r.status.set(ReasonQueued, fmt.Sprintf("waiting for one of %d running migrations to finish", r.options.MaxConcurrent))
	return r.slots.Acquire(ctx, 1)
}

// backlogged reports whether migrations are waiting for a slot, so that the API server has enough to do.
func (m *Migrator) backlogged() bool { return m.queued.Load() > 0 }

// awaitCompany has migrations confirm together while there is a backlog,
// because a survey of the API servers costs more than a small migration.
func (r *run) awaitCompany(ctx context.Context) error {
	clock := r.options.Clock
	for next := clock.Now().Truncate(surveyPeriod).Add(surveyPeriod); r.backlogged() && clock.Now().Before(next); {
		if err := pacing.Sleep(ctx, clock, min(reportInterval, next.Sub(clock.Now()))); err != nil {
			return err
		}
	}
	return nil
}

// takeCounters makes migrations that expect a key run one at a time on API servers whose
// counters add all resources together, since each would drown the proof of the others.
func (r *run) takeCounters(ctx context.Context, notBefore time.Time) error {
	if r.request.Encryption == (Encryption{}) || r.request.DryRun {
		return nil
	}
	var pooled bool
	err := r.persist(ctx, checkingServers, ReasonRequestFailed, func() (err error) {
		pooled, err = r.prover.Pooled(ctx, notBefore)
		return err
	})
	if err != nil || !pooled {
		return err
	}
	defer background(ctx, func(ctx context.Context) {
		if pacing.Sleep(ctx, r.options.Clock, quietWait) == nil {
			r.status.set(ReasonQueued, "waiting for another migration to a key, since these API servers count all resources together")
		}
	})()
	err = r.counters.Acquire(ctx, 1)
	r.hasCounters = err == nil
	return err
}

func (r *run) yieldCounters() {
	if r.hasCounters {
		r.hasCounters = false
		r.counters.Release(1)
	}
}
