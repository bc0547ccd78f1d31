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
}

// attempts is the history of one object.
type attempts struct {
	failures, unexplained int
	// since is when the present run of failures began on a server that answers.
	since time.Time
	// denied means that this run has had a refusal by authorization.
	denied bool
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
	w := r.Writer
	for history := (attempts{since: w.Clock.Now()}); ; history.failures++ {
		release := w.Flow.Occupy()
		result, err := w.Try(inFlight, task)
		if err == nil {
			release()
			r.Breaker.Answered()
			if result.Outcome == Rewritten || result.Outcome == Current {
				r.canary.Store(&task.Object)
			}
			return result, nil
		}
		again := ctx.Err() == nil && !mustStop(err) && r.shouldRetry(ctx, task, err, &history)
		if !again && ctx.Err() == nil && !mustStop(err) {
			result = w.failure(ctx, task.Object, err)
		}
		release()
		class, delay := apierror.Classify(err), max(poll.Backoff(history.failures+1), apierror.RetryAfter(err))
		switch {
		case ctx.Err() != nil:
			return Result{}, context.Cause(ctx)
		case mustStop(err):
			return Result{}, err
		case !again:
			return result, nil
		case class == apierror.Throttled:
			r.Throttled(delay)
		}
		if err := poll.Sleep(ctx, w.Clock, delay); err != nil {
			return Result{}, err
		}
		if err := r.Admit(ctx); err != nil {
			return Result{}, err
		}
	}
}

func mustStop(err error) bool {
	return apierror.Classify(err) == apierror.EtcdFull || errors.As(err, new(WentBackError)) || errors.As(err, new(*HaltError))
}

// shouldRetry judges a failure, and tells the pacing about it. Only failures
// on a server that works count against the object, so an outage uses up no retries.
func (r *Retrier) shouldRetry(ctx context.Context, task *Task, err error, history *attempts) bool {
	class, now := apierror.Classify(err), r.Writer.Clock.Now()
	limit, unlimited := apierror.RetryLimit(class, r.Timeout)
	// A server that is starting holds a request for seconds, and then denies it until its roles are loaded.
	if history.since.IsZero() || class == apierror.Denied && !history.denied {
		history.since = now
	}
	history.denied = history.denied || class == apierror.Denied
	switch {
	case unlimited:
		history.since, history.denied = time.Time{}, false
	case r.exhausted[class].Load() || now.Sub(history.since) >= limit:
		r.exhausted[class].Store(true)
		r.Breaker.Answered()
		return false
	case class == apierror.DependencyDown && task.erased == nil && task.Postponed != nil && task.Postponed() && r.serverWorks(ctx):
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
