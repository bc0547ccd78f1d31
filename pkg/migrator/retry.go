package migrator

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// maxStrikes is how often an object may fail, unexplained, on a server that works for others.
const maxStrikes = 7

// retries is what a pass has learnt about the server from all its objects.
type retries struct {
	breaker *pacing.Breaker
	// canary is an object that could be written.
	canary atomic.Pointer[gcmonitor.Object]
	// exhausted has the classes that one object has waited out in vain, so that the next does not wait again.
	exhausted [apierror.Classes]atomic.Bool
}

func newRetries(options Options) *retries {
	return &retries{breaker: pacing.NewBreaker(options.Clock)}
}

// attempts is the history of one object.
type attempts struct {
	failures, strikes int
	// since is when the present run of failures began on a server that answers.
	since time.Time
}

// persevere visits an admitted object until it has an outcome. An error ends the pass.
func (p *pass) persevere(ctx context.Context, next *job) (result, error) {
	for history := (attempts{since: p.options.Clock.Now()}); ; history.failures++ {
		outcome, err := p.writer.visit(p.unpaused, next)
		if err == nil {
			p.lane.Release()
			p.retries.breaker.Answered()
			if outcome.outcome == OutcomeRewritten || outcome.outcome == OutcomeCurrent {
				p.retries.canary.Store(&next.object)
			}
			return outcome, nil
		}
		again := ctx.Err() == nil && p.worthRetrying(ctx, next.object, err, &history)
		p.lane.Release()
		switch class := apierror.Classify(err); {
		case ctx.Err() != nil:
			return result{}, context.Cause(ctx)
		case class == apierror.EtcdFull:
			return result{}, failf(ReasonEtcdFull, "stopped writing at %s: %s", next.object.Key(), apierror.Message(err))
		case !again:
			return failure(next.object, err), nil
		}
		delay := max(pacing.Backoff(history.failures+1), apierror.RetryAfter(err))
		if apierror.Classify(err) == apierror.Throttled {
			p.options.Observer.Throttled(delay)
		}
		if err := pacing.Sleep(ctx, p.options.Clock, delay); err != nil {
			return result{}, err
		}
		if err := p.admit(ctx); err != nil {
			return result{}, err
		}
	}
}

// worthRetrying judges a failure, and tells the pacing about it. Only failures
// on a server that works count against the object, so an outage uses up no retries.
func (p *pass) worthRetrying(ctx context.Context, object gcmonitor.Object, err error, history *attempts) bool {
	class, now := apierror.Classify(err), p.options.Clock.Now()
	limit, unlimited := p.options.patience(class)
	exhausted := &p.retries.exhausted[class]
	switch {
	case unlimited:
		history.since = now
	case exhausted.Load() || now.Sub(history.since) >= limit:
		exhausted.Store(true)
		p.retries.breaker.Answered()
		return false
	case class == apierror.Unexplained && p.serverWorks(ctx):
		p.lane.Overloaded()
		p.retries.breaker.Answered()
		history.strikes++
		return history.strikes < maxStrikes
	}
	p.lane.Overloaded()
	p.retries.breaker.Failed(fmt.Errorf("%s: %w", object.Key(), err), apierror.RetryAfter(err))
	return true
}

func (p *pass) serverWorks(ctx context.Context) bool {
	canary := p.retries.canary.Load()
	return canary != nil && p.writer.answers(ctx, *canary)
}

// answers reports whether the server can handle a write to an object that was fine before.
func (w *writer) answers(ctx context.Context, canary gcmonitor.Object) bool {
	w.lane.Charge()
	_, err := w.send(ctx, write{object: canary, through: w.endpoint(canary), dryRun: true})
	return err == nil || apierrors.IsConflict(err) || apierror.Classify(err) == apierror.Refused
}
