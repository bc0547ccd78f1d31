// Package poll is the one way to wait: for a while, for a condition, or from one look to the next.
// Unlike apimachinery's wait package, it takes a clock, and returns the cause of a cancellation.
package poll

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
)

// Until calls check at once, and again an interval after each call, until it is done or fails.
func Until(ctx context.Context, clock clock.Clock, interval time.Duration, check func() (done bool, err error)) error {
	return UntilPaced(ctx, clock, func() (time.Duration, bool, error) {
		done, err := check()
		return interval, done, err
	})
}

// UntilPaced is Until for a check that says itself when to look again.
func UntilPaced(ctx context.Context, clock clock.Clock, check func() (again time.Duration, done bool, err error)) error {
	for {
		again, done, err := check()
		if done || err != nil {
			return err
		}
		if err := Sleep(ctx, clock, again); err != nil {
			return err
		}
	}
}

// Every waits for an interval and calls look, again and again, until ctx ends or look fails.
// It returns look's error, or nil at the end of ctx.
func Every(ctx context.Context, clock clock.Clock, interval time.Duration, look func() error) error {
	for Sleep(ctx, clock, interval) == nil {
		if err := look(); err != nil {
			return err
		}
	}
	return nil
}

// Sleep waits once, or returns the context's cause.
func Sleep(ctx context.Context, clock clock.Clock, duration time.Duration) error {
	if duration > 0 {
		timer := clock.NewTimer(duration)
		defer timer.Stop()
		select {
		case <-timer.C():
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// Backoff returns the delay after that many failures in a row: about 50 ms at
// first, doubling to about 3 s, so that the end of an outage is noticed soon.
func Backoff(failures int) time.Duration {
	const (
		first         = 50 * time.Millisecond
		mostDoublings = 6
		jitter        = 0.2
	)
	doublings := min(max(failures-1, 0), mostDoublings)
	return wait.Jitter(first<<doublings, jitter)
}
