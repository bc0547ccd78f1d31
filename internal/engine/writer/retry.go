package writer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// maxUnexplained is how often an object may fail, unexplained, on a server that works for others.
const maxUnexplained = 7

// Retrier repeats the failed writes of one pass, with what all its objects show about the server.
type Retrier struct {
	Writer    *Writer
	Breaker   *pacing.Breaker
	Timeout   time.Duration // See apierror.RetryLimit.
	Throttled func(time.Duration)

	// canary is an object that could be written.
	canary atomic.Pointer[gcmonitor.Object]
	// exhausted has the classes that one object has waited out in vain, so that the next does not wait again.
	exhausted [apierror.Classes]atomic.Bool
	busy      busyObjects
}

// attempts is the history of one object.
type attempts struct {
	failures, unexplained int
	// since is when the present run of failures began on a server that answers.
	since time.Time
	// denied means that this run has had a refusal by authorization.
	denied bool
	// busySince is when it was first found busy, and busy what it has put into busyObjects.awaited.
	busySince time.Time
	busy      *busyError
}

// Admit waits for a place in flight, which Write gives back.
func (r *Retrier) Admit(ctx context.Context) error {
	if err := r.Breaker.Wait(ctx); err != nil {
		return err
	}
	return r.Writer.Flow.Acquire(ctx)
}

// Write tries an admitted object until it has an outcome. The end of ctx stops the retries, and only that of
// inFlight abandons an attempt. An error must stop all writing.
func (r *Retrier) Write(ctx, inFlight context.Context, task *Task) (Result, error) {
	history := attempts{since: r.Writer.Clock.Now()}
	defer func() { r.busy.awaited.CompareAndSwap(history.busy, nil) }()
	var result Result
	err := poll.UntilPaced(ctx, r.Writer.Clock, func() (delay time.Duration, done bool, err error) {
		if history.failures > 0 {
			if err := r.Admit(ctx); err != nil {
				return 0, false, err
			}
		}
		result, delay, err = r.attempt(ctx, inFlight, task, &history)
		return delay, delay == 0, err
	})
	return result, err
}

// attempt tries an admitted object once, and gives back its place in flight. A delay above 0 asks for another attempt.
func (r *Retrier) attempt(ctx, inFlight context.Context, task *Task, history *attempts) (_ Result, delay time.Duration, _ error) {
	release := r.Writer.Flow.Occupy()
	result, err := r.Writer.Try(inFlight, task)
	if err == nil {
		release()
		r.Breaker.Answered()
		if result.Outcome == Rewritten || result.Outcome == Current {
			r.canary.Store(&task.Object)
		}
		return result, 0, nil
	}
	again := ctx.Err() == nil && !mustStop(err) && r.shouldRetry(ctx, task, err, history)
	if !again && ctx.Err() == nil && !mustStop(err) {
		result = r.Writer.failure(ctx, task.Object, err)
	}
	release()
	switch {
	case ctx.Err() != nil:
		return Result{}, 0, context.Cause(ctx)
	case mustStop(err):
		return Result{}, 0, err
	case !again:
		return result, 0, nil
	}
	history.failures++
	delay = max(poll.Backoff(history.failures), apierror.RetryAfter(err))
	if apierror.Classify(err) == apierror.Throttled {
		r.Throttled(delay)
	}
	return Result{}, delay, nil
}

func mustStop(err error) bool {
	return apierror.Classify(err) == apierror.EtcdFull || errors.As(err, new(WentBackError)) || errors.As(err, new(*HaltError))
}

// shouldRetry judges a failure, and tells the pacing about it. Only failures
// on a server that works count against the object, so an outage uses up no retries.
func (r *Retrier) shouldRetry(ctx context.Context, task *Task, err error, history *attempts) bool {
	if busy, ok := errors.AsType[busyError](err); ok {
		return r.waitsForPause(task, busy, history)
	}
	class := apierror.Classify(err)
	now := r.Writer.Clock.Now()
	limit, unlimited := apierror.RetryLimit(class, r.Timeout)
	// A server that is starting holds a request for seconds, and then denies it until its roles are loaded.
	firstDenial := class == apierror.Denied && !history.denied
	if history.since.IsZero() || firstDenial {
		history.since = now
	}
	history.denied = history.denied || class == apierror.Denied
	switch {
	case unlimited:
		history.since = time.Time{}
		history.denied = false
	case r.exhausted[class].Load() || now.Sub(history.since) >= limit:
		r.exhausted[class].Store(true)
		r.Breaker.Answered()
		return false
	case class == apierror.DependencyDown && task.canWait() && r.serverWorks(ctx):
		r.Breaker.Answered()
		return false
	case class == apierror.Unexplained && r.serverWorks(ctx):
		r.Writer.Flow.Overloaded()
		r.Breaker.Answered()
		history.unexplained++
		return history.unexplained < maxUnexplained
	}
	r.Writer.Flow.Overloaded()
	r.Breaker.Failed(fmt.Errorf("%s: %w", task.Object.Key(), err), apierror.RetryAfter(err))
	return true
}

// canWait reports whether an object may be left to a later round. One whose managedFields are erased may not.
func (t *Task) canWait() bool {
	return t.erased == nil && t.Postponed != nil && t.Postponed()
}

// serverWorks reports whether the server can handle a write to an object that was fine before.
func (r *Retrier) serverWorks(ctx context.Context) bool {
	canary := r.canary.Load()
	if canary == nil {
		return false
	}
	r.Writer.Flow.Charge()
	_, err := r.Writer.send(ctx, write{object: *canary, through: r.Writer.endpoint(*canary), dryRun: true})
	return err == nil || apierrors.IsConflict(err) || apierror.Classify(err) == apierror.Refused
}
