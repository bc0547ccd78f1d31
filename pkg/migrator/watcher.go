package migrator

import (
	"cmp"
	"context"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
)

// writePermit is how long writes go on after the API servers were last seen to be unchanged.
const writePermit = 3 * time.Second

// watcher pauses a pass when an API server comes, goes, restarts or loads other keys: it may be unable to
// read what the others write. The pass goes on where it was if all turn out to be on the same target.
type watcher struct {
	servers serverChecks
	clock   clock.Clock

	// begin starts watching. That waits for the first write, so that migrations in the queue cost nothing.
	begin func()

	mu sync.Mutex
	// permitEnds is when writes must stop, unless it is moved. renewed is closed when it is.
	permitEnds time.Time
	renewed    chan struct{}
}

// watch returns the context for a pass, which ends if the pass must. stop takes the pass's error, and returns the cause.
func (w *watcher) watch(ctx context.Context, t target) (writing context.Context, stop func(error) error) {
	if w.servers.request.DryRun || t.servers.State.NoMetrics {
		w.begin = nil
		return ctx, func(err error) error { return err }
	}
	writing, end := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	w.permit(w.clock.Now().Add(writePermit))
	w.begin = sync.OnceFunc(func() {
		watching.Go(func() { end(w.run(writing, t)) })
	})
	return writing, func(err error) error {
		end(nil)
		watching.Wait()
		if cause := context.Cause(writing); isDecision(cause) {
			return cause
		}
		return err
	}
}

// hold returns when one more write may begin.
func (w *watcher) hold(ctx context.Context) error {
	if w.begin == nil {
		return nil
	}
	w.begin()
	for {
		w.mu.Lock()
		permitted := w.clock.Now().Before(w.permitEnds)
		renewed := w.renewed
		w.mu.Unlock()
		if permitted {
			return nil
		}
		select {
		case <-renewed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (w *watcher) permit(until time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.renewed != nil {
		close(w.renewed)
	}
	w.permitEnds = until
	w.renewed = make(chan struct{})
}

// run returns why the pass must end.
func (w *watcher) run(ctx context.Context, t target) error {
	began := t.servers.Fingerprint()
	return poll.Until(ctx, w.clock, apiservers.PulsePeriod, func() (bool, error) {
		latest, err := w.servers.gatherer.Latest(ctx)
		if err != nil || !assurance.SameServers(t.servers.State, latest) {
			w.permit(time.Time{})
			t.servers, err = w.recheck(ctx, t, began)
			if err != nil {
				return false, err
			}
		}
		w.permit(w.clock.Now().Add(writePermit))
		return false, nil
	})
}

// recheck asks of the changed servers all that was asked before the first write.
func (w *watcher) recheck(ctx context.Context, t target, began assurance.Fingerprint) (assurance.Observation, error) {
	if ctx.Err() != nil {
		return t.servers, ctx.Err()
	}
	w.servers.status.showWait(ReasonOutage, "paused: an API server has stopped, started or loaded other keys")
	defer w.servers.status.clearWait()
	now, err := w.servers.observeAgain(ctx, t)
	if err != nil {
		return now, err
	}
	if moved := cmp.Or(now.Disagreement(), began.MovedTo(now.Fingerprint())); moved != "" {
		return now, startOver(moved)
	}
	t.servers = now
	return now, w.servers.admit(ctx, t)
}
