package migration

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/migrate/request"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	"github.com/svm-controller/svm-controller/internal/safetext"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

var errDeadline = errors.New("activeDeadlineSeconds has passed")

// run is one migration from its start or resumption until it stops. While it lasts, nothing else writes that migration's status.
type run struct {
	name   string
	uid    types.UID
	engine Engine
	clock  clock.WithDelayedExecution
	status *reporter
	backup migrator.Backup
	maxQPS atomic.Int32

	// paused lets the writes in flight finish, and abandoned does not.
	paused, abandoned chan struct{}
	pause, abandon    func()
}

func (c *Controller) newRun(m *svmv1.StorageVersionMigration) *run {
	r := &run{
		name:      m.Name,
		uid:       m.UID,
		engine:    c.engine,
		clock:     c.clock,
		status:    newReporter(c.store, c.clock, c.smallRunWrites, m),
		paused:    make(chan struct{}),
		abandoned: make(chan struct{}),
	}
	r.backup = c.newBackup(m, r.status)
	r.pause = sync.OnceFunc(func() { close(r.paused) })
	r.abandon = sync.OnceFunc(func() { close(r.abandoned) })
	r.applySpec(m)
	return r
}

// applySpec applies the parts of the spec that can change during a run.
func (r *run) applySpec(m *svmv1.StorageVersionMigration) {
	r.status.applySpec(m)
	r.status.edit(func(latest *svmv1.StorageVersionMigration) {
		r.maxQPS.Store(latest.Spec.MaxQPS)
		if suspended(latest) {
			r.pause()
		}
	})
}

// execute does the work, and reports whether the migration is now finished or gone.
func (r *run) execute(ctx context.Context) (ended bool) {
	// The informer's copy may be outdated, and the migration long finished.
	if err := r.status.retry(ctx, r.status.load); err != nil {
		return errors.Is(err, errEnded)
	}
	loaded := r.status.snapshot()
	if suspended(loaded) {
		return false
	}
	r.applySpec(loaded)
	if err := r.status.retry(ctx, r.begin); err != nil {
		return errors.Is(err, errEnded)
	}
	if m := r.status.snapshot(); !m.Status.Phase.Finished() {
		r.recordResult(r.migrate(ctx, m))
	}
	if err := r.status.retry(ctx, r.status.save); err != nil {
		return errors.Is(err, errEnded)
	}
	return r.status.snapshot().Status.Phase.Finished()
}

// begin notes the start of the first run, and takes over the work of spec.retryOf.
func (r *run) begin(ctx context.Context) error {
	var refusal error
	m := r.status.snapshot()
	now := r.clock.Now()
	if m.Status.StartTime == nil && m.Spec.RetryOf != "" {
		earlier, err := r.status.store.find(ctx, m.Spec.RetryOf)
		if err != nil {
			return err
		}
		m.Status.Checkpoint, refusal = inheritedCheckpoint(m, earlier)
	}
	r.status.edit(func(next *svmv1.StorageVersionMigration) {
		next.Status.Checkpoint = m.Status.Checkpoint
		if next.Status.StartTime == nil {
			next.Status.StartTime = new(metav1.NewTime(now).Rfc3339Copy())
		}
		switch {
		case refusal != nil:
			setPhase(next, svmv1.PhaseFailed, svmv1.ReasonInvalidRequest, safetext.Line(refusal.Error()), now)
		case overdue(next, now):
			setDeadlineExceeded(next, now)
		default:
			setActive(next, svmv1.ReasonResolving, "looking up the resource", now)
		}
	})
	return nil
}

// migrate calls the engine, and stores its progress meanwhile.
func (r *run) migrate(ctx context.Context, m *svmv1.StorageVersionMigration) (migrator.Status, error) {
	engineCtx, stop := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop(nil)
	if deadline, ok := deadlineOf(m); ok {
		timer := r.clock.AfterFunc(deadline.Sub(r.clock.Now()), func() { stop(errDeadline) })
		defer timer.Stop()
	}
	helpers.Go(func() { stop(r.status.stream(ctx, engineCtx.Done())) })
	helpers.Go(func() {
		select {
		case <-r.abandoned:
			stop(nil)
		case <-engineCtx.Done():
		}
	})

	req := request.FromSpec(m.Spec)
	req.Checkpoint = m.Status.Checkpoint
	req.MaxQPS = func() float64 { return float64(r.maxQPS.Load()) }
	req.Backup = r.backup
	req.Pause = r.paused
	req.Progress = r.status.progress
	req.Record = func(ctx context.Context, verdict migrator.Status) error {
		r.status.progress(verdict)
		return r.status.save(ctx)
	}
	result, err := r.engine.Migrate(engineCtx, req)
	if err != nil && engineCtx.Err() != nil {
		err = context.Cause(engineCtx)
	}
	return result, err
}

// recordResult sets the phase from the way in which the engine returned.
func (r *run) recordResult(result migrator.Status, err error) {
	now := r.clock.Now()
	r.status.edit(func(m *svmv1.StorageVersionMigration) {
		request.CopyStatus(&m.Status, result)
		failure, failed := errors.AsType[*migrator.Error](err)
		switch {
		case err == nil:
			setPhase(m, svmv1.PhaseSucceeded, string(result.Reason), result.Message, now)
		case failed:
			setPhase(m, svmv1.PhaseFailed, string(failure.Reason), failure.Message, now)
		case suspended(m):
			setSuspended(m, now)
		case errors.Is(err, errDeadline):
			setDeadlineExceeded(m, now)
		case errors.Is(err, migrator.ErrPaused), errors.Is(err, context.Canceled), errors.Is(err, errEnded):
			// The next run carries on from the checkpoint.
			reason, message := svmclient.State(m.Status)
			setActive(m, reason, message, now)
		default:
			setPhase(m, svmv1.PhaseFailed, svmv1.ReasonRequestFailed, safetext.Clip(err.Error(), maxEventMessage), now)
		}
	})
}
