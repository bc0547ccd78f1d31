package pacing

import (
	"context"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
)

// failuresToOpen tells an outage from one bad object among good ones.
const failuresToOpen = 4

// Breaker makes a migration back off as a whole. After several failures in a
// row it lets one request through at a time, at growing intervals, until one is answered.
type Breaker struct {
	clock clock.Clock

	mu        sync.Mutex
	failures  int
	cause     error
	probes    int
	nextProbe time.Time
	recovered chan struct{}
}

// NewBreaker returns a breaker that lets everything through.
func NewBreaker(clock clock.Clock) *Breaker {
	return &Breaker{clock: clock, recovered: make(chan struct{})}
}

// Wait returns when a request may be sent.
func (b *Breaker) Wait(ctx context.Context) error {
	for ctx.Err() == nil {
		delay, recovered := b.admit()
		if delay <= 0 {
			break
		}
		timer := b.clock.NewTimer(delay)
		select {
		case <-timer.C():
		case <-recovered:
		case <-ctx.Done():
		}
		timer.Stop()
	}
	return context.Cause(ctx)
}

func (b *Breaker) admit() (time.Duration, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures < failuresToOpen {
		return 0, nil
	}
	now := b.clock.Now()
	delay := b.nextProbe.Sub(now)
	if delay <= 0 {
		b.probes++
		b.nextProbe = now.Add(poll.Backoff(b.probes))
	}
	return delay, b.recovered
}

// Failed notes a request that is worth repeating, but not before retryAfter.
func (b *Breaker) Failed(cause error, retryAfter time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures++
	b.cause = cause
	if until := b.clock.Now().Add(retryAfter); until.After(b.nextProbe) {
		b.nextProbe = until
	}
}

// Answered notes that the server works.
func (b *Breaker) Answered() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures >= failuresToOpen {
		close(b.recovered)
		b.recovered = make(chan struct{})
	}
	b.failures = 0
	b.probes = 0
	b.cause = nil
}

// Outage returns the latest failure while the breaker holds requests back, and nil otherwise.
func (b *Breaker) Outage() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures < failuresToOpen {
		return nil
	}
	return b.cause
}
