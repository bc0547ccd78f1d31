// Package pacing shares one budget of requests fairly between migrations, and
// adapts it to what the API server can take.
package pacing

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
)

// Pacer holds the rate limit and the window of requests in flight.
type Pacer struct {
	clock   clock.Clock
	limiter *rate.Limiter

	mu sync.Mutex
	// all is the window of every flow, and gentle a narrower one within it.
	all, gentle window
	waiting     []*Flow
	// occupied is the work in flight, of which slow pieces have left the windows.
	occupied []*place
	slow     int
}

// New returns a pacer with these limits.
func New(qps float64, burst, maxInFlight int, clock clock.Clock) *Pacer {
	return &Pacer{
		clock:   clock,
		limiter: rate.NewLimiter(rate.Limit(qps), burst),
		all:     newWindow(maxInFlight, Fast),
		gentle:  newWindow(maxInFlight, Gentle),
	}
}

// Flow is one migration's share.
type Flow struct {
	pacer     *Pacer
	windows   []*window // The narrowest is last.
	maxQPS    func() float64
	throttled func(time.Duration)
	limiter   *rate.Limiter
	// acquiring lets one caller per flow wait for the shared budget, so that a flow
	// with many objects gets no more of it than a flow with few.
	acquiring chan struct{}
	granted   chan struct{}

	// Guarded by the pacer's mutex.
	inFlight int
	fastest  time.Duration
}

// NewFlow returns a flow. maxQPS gives its own limit, or 0 for none, and
// throttled is told of time spent waiting for a rate limit.
func (p *Pacer) NewFlow(pace Pace, maxQPS func() float64, throttled func(time.Duration)) *Flow {
	windows := []*window{&p.all}
	if pace == Gentle {
		windows = append(windows, &p.gentle)
	}
	return &Flow{
		pacer:     p,
		windows:   windows,
		maxQPS:    maxQPS,
		throttled: throttled,
		limiter:   rate.NewLimiter(rate.Inf, 1),
		acquiring: make(chan struct{}, 1),
		granted:   make(chan struct{}, 1),
	}
}

// Acquire waits until one request may be sent. Release must follow, unless there is an error.
func (f *Flow) Acquire(ctx context.Context) error {
	select {
	case f.acquiring <- struct{}{}:
		defer func() { <-f.acquiring }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := f.awaitRate(ctx); err != nil {
		return err
	}
	f.update(func(p *Pacer) { p.waiting = append(p.waiting, f) })
	if f.awaitPlace(ctx) {
		return nil
	}
	f.update(func(p *Pacer) { p.waiting = slices.DeleteFunc(p.waiting, func(other *Flow) bool { return other == f }) })
	select {
	case <-f.granted:
		f.Release()
	default:
	}
	return context.Cause(ctx)
}

func (f *Flow) awaitPlace(ctx context.Context) (granted bool) {
	for len(f.granted) == 0 {
		timer := f.pacer.clock.NewTimer(slowCheckInterval)
		select {
		case <-f.granted:
			timer.Stop()
			return true
		case <-ctx.Done():
			timer.Stop()
			return false
		case <-timer.C():
			f.update((*Pacer).setSlowWorkAside)
		}
	}
	<-f.granted
	return true
}

func (f *Flow) awaitRate(ctx context.Context) error {
	f.followMaxQPS()
	for _, limiter := range []*rate.Limiter{f.limiter, f.pacer.limiter} {
		now := f.pacer.clock.Now()
		delay := limiter.ReserveN(now, 1).DelayFrom(now)
		if err := poll.Sleep(ctx, f.pacer.clock, delay); err != nil {
			return err
		}
		if delay > 0 {
			f.throttled(delay)
		}
	}
	return nil
}

// Release ends what Acquire began.
func (f *Flow) Release() {
	f.update(func(*Pacer) { f.addInFlight(-1) })
}

func (f *Flow) addInFlight(n int) {
	f.inFlight += n
	for _, w := range f.windows {
		w.inFlight += n
	}
}

func (f *Flow) hasPlace() bool {
	if p := f.pacer; p.all.inFlight+p.slow >= p.all.ceiling {
		return false
	}
	return !slices.ContainsFunc(f.windows, func(w *window) bool { return w.inFlight >= w.size })
}

// Charge pays for a further request between Acquire and Release. The next Acquire waits for it.
func (f *Flow) Charge() {
	now := f.pacer.clock.Now()
	f.limiter.ReserveN(now, 1)
	f.pacer.limiter.ReserveN(now, 1)
}

// Succeeded reports the latency of a write.
func (f *Flow) Succeeded(latency time.Duration) {
	f.update(func(*Pacer) {
		// At the smallest window we cause no queue, so a slower server is simply slower.
		atSmallest := f.windows[len(f.windows)-1].size <= minWindow
		if f.fastest == 0 || latency < f.fastest || atSmallest {
			f.fastest = latency
		}
		for _, w := range f.windows {
			w.reply(latency, f.fastest)
		}
	})
}

// Overloaded reports a 429 or a server error.
func (f *Flow) Overloaded() {
	f.update(func(*Pacer) {
		for _, w := range f.windows {
			w.overload()
		}
	})
}

func (f *Flow) followMaxQPS() {
	limit, burst := rate.Inf, 1
	if qps := f.maxQPS(); qps > 0 {
		// A burst of 50 ms makes up for late timers.
		limit, burst = rate.Limit(qps), max(int(qps/20), 1)
	}
	if limit != f.limiter.Limit() {
		now := f.pacer.clock.Now()
		f.limiter.SetLimitAt(now, limit)
		f.limiter.SetBurstAt(now, burst)
	}
}

// update makes a change, then hands free places to the flows that have fewest.
func (f *Flow) update(change func(*Pacer)) {
	p := f.pacer
	p.mu.Lock()
	defer p.mu.Unlock()
	change(p)
	for next := p.nextInLine(); next != nil; next = p.nextInLine() {
		p.waiting = slices.DeleteFunc(p.waiting, func(other *Flow) bool { return other == next })
		next.addInFlight(1)
		next.granted <- struct{}{}
	}
	for _, w := range []*window{&p.all, &p.gentle} {
		w.filled = w.filled || w.inFlight >= w.size
	}
}

func (p *Pacer) nextInLine() (next *Flow) {
	for _, f := range p.waiting {
		if f.hasPlace() && (next == nil || f.inFlight < next.inFlight) {
			next = f
		}
	}
	return next
}
