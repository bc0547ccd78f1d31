package migrator

import (
	"context"
	"errors"
	"time"

	"github.com/svm-controller/svm-controller/internal/pacing"
)

// run is one call of Migrate.
type run struct {
	*Migrator
	request Request
	status  *reporter
	lane    *pacing.Lane
	// unpaused outlives a pause, so that the writes in flight can finish.
	unpaused context.Context
	// resume is the checkpoint to carry on from, if any.
	resume *checkpoint
	// probed has the objects that were written while the API servers were being checked.
	probed probeLog
	// foundStale means that a count has found stale objects once already.
	foundStale bool
	// hasCounters is set between takeCounters and yieldCounters.
	hasCounters bool
}

// startOver says why the work so far does not count.
type startOver string

func (s startOver) Error() string { return string(s) }

func newRun(ctx context.Context, m *Migrator, request Request) *run {
	request = request.withDefaults(m.options.Clock.Now())
	r := &run{
		Migrator: m, request: request, unpaused: ctx,
		status: &reporter{publish: request.Progress},
		lane:   m.pacer.NewLane(request.MaxQPS, m.options.Observer.Throttled),
	}
	r.status.resume(request.Checkpoint)
	r.resume = parseCheckpoint(request.Checkpoint)
	return r
}

func (r *run) migrate(ctx context.Context) error {
	if err := r.request.validate(); err != nil {
		return err
	}
	for {
		err := r.attempt(ctx)
		r.yieldCounters()
		why, again := errors.AsType[startOver](err)
		if !again {
			return err
		}
		r.forget(string(why))
		if err := pacing.Sleep(ctx, r.options.Clock, time.Second); err != nil {
			return err
		}
	}
}

// attempt is the whole sequence of a migration.
func (r *run) attempt(ctx context.Context) error {
	// Find the resource, and wait until every write goes to the target version and key.
	target, err := r.settle(ctx)
	if err != nil {
		return err
	}
	// Take the watermark, list every object, write each, and retry those that failed.
	work, err := r.rewrite(ctx, target)
	if err != nil {
		return err
	}
	// Make sure that the target has not moved, and gather what proof there is.
	if err := r.confirm(ctx, target, work); err != nil {
		return err
	}
	// Record the verdict, and only then trim a CRD's storedVersions.
	return r.finish(ctx, target)
}

// forget drops all progress, since it was towards another target.
func (r *run) forget(why string) {
	r.resume = nil
	r.request.AskedAt = r.options.Clock.Now()
	r.status.reset("started over: " + why)
}
