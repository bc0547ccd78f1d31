// Package pacing shares one budget of requests fairly between migrations, and
// adapts it to what the API server can take.
package pacing

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/clock"
)

// Pacer holds the rate limit and the window of requests in flight.
type Pacer struct {
	clock   clock.Clock
	limiter *rate.Limiter

	mu       sync.Mutex
	window   window
	inFlight int
	waiting  []*Lane
}

// New returns a pacer with these limits.
func New(qps float64, burst, maxInFlight int, clock clock.Clock) *Pacer {
	return &Pacer{clock: clock, limiter: rate.NewLimiter(rate.Limit(qps), burst), window: newWindow(maxInFlight)}
}

// Lane is one migration's share.
type Lane struct {
	pacer     *Pacer
	maxQPS    func() float64
	throttled func(time.Duration)
	limiter   *rate.Limiter
	// turn lets one caller per lane wait for the shared budget, so that a lane
	// with many objects gets no more of it than a lane with few.
	turn    chan struct{}
	granted chan struct{}

	// Guarded by the pacer's mutex.
	inFlight int
	fastest  time.Duration
}

// NewLane returns a lane. maxQPS gives its own limit, or 0 for none, and
// throttled is told of time spent waiting for a rate limit.
func (p *Pacer) NewLane(maxQPS func() float64, throttled func(time.Duration)) *Lane {
	return &Lane{
		pacer: p, maxQPS: maxQPS, throttled: throttled, limiter: rate.NewLimiter(rate.Inf, 1),
		turn: make(chan struct{}, 1), granted: make(chan struct{}, 1),
	}
}

// Acquire waits for leave to send one request. Release must follow, unless there is an error.
func (l *Lane) Acquire(ctx context.Context) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := l.awaitRate(ctx); err != nil {
		return err
	}
	l.update(func(p *Pacer) { p.waiting = append(p.waiting, l) })
	select {
	case <-l.granted:
		return nil
	case <-ctx.Done():
	}
	l.update(func(p *Pacer) { p.waiting = slices.DeleteFunc(p.waiting, func(other *Lane) bool { return other == l }) })
	select {
	case <-l.granted:
		l.Release()
	default:
	}
	return context.Cause(ctx)
}

func (l *Lane) awaitRate(ctx context.Context) error {
	l.followMaxQPS()
	for _, limiter := range []*rate.Limiter{l.limiter, l.pacer.limiter} {
		now := l.pacer.clock.Now()
		delay := limiter.ReserveN(now, 1).DelayFrom(now)
		if err := Sleep(ctx, l.pacer.clock, delay); err != nil {
			return err
		}
		if delay > 0 {
			l.throttled(delay)
		}
	}
	return nil
}

// Release ends what Acquire began.
func (l *Lane) Release() {
	l.update(func(p *Pacer) { p.inFlight--; l.inFlight-- })
}

// Charge pays for a further request between Acquire and Release. The next Acquire waits for it.
func (l *Lane) Charge() {
	now := l.pacer.clock.Now()
	l.limiter.ReserveN(now, 1)
	l.pacer.limiter.ReserveN(now, 1)
}

// Succeeded reports the latency of a write.
func (l *Lane) Succeeded(latency time.Duration) {
	l.update(func(p *Pacer) {
		// At the smallest window we cause no queue, so a slower server is simply slower.
		if l.fastest == 0 || latency < l.fastest || p.window.size <= minWindow {
			l.fastest = latency
		}
		p.window.reply(latency, l.fastest)
	})
}

// Overloaded reports a 429 or a server error.
func (l *Lane) Overloaded() {
	l.update(func(p *Pacer) { p.window.overload() })
}

func (l *Lane) followMaxQPS() {
	limit, burst := rate.Inf, 1
	if qps := l.maxQPS(); qps > 0 {
		// A burst of 50 ms makes up for late timers.
		limit, burst = rate.Limit(qps), max(int(qps/20), 1)
	}
	if limit != l.limiter.Limit() {
		now := l.pacer.clock.Now()
		l.limiter.SetLimitAt(now, limit)
		l.limiter.SetBurstAt(now, burst)
	}
}

// update makes a change, then hands free places to the lanes that have fewest.
func (l *Lane) update(change func(*Pacer)) {
	p := l.pacer
	p.mu.Lock()
	defer p.mu.Unlock()
	change(p)
	for len(p.waiting) > 0 && p.inFlight < p.window.size {
		next := slices.MinFunc(p.waiting, func(a, b *Lane) int { return cmp.Compare(a.inFlight, b.inFlight) })
		p.waiting = slices.DeleteFunc(p.waiting, func(other *Lane) bool { return other == next })
		p.inFlight++
		next.inFlight++
		next.granted <- struct{}{}
	}
	p.window.filled = p.window.filled || p.inFlight >= p.window.size
}
