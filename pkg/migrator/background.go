package migrator

import (
	"context"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
)

// background runs work until stop is called, which waits for it.
func background(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// every calls look in the background after each interval, until stop is called.
func every(ctx context.Context, clock clock.Clock, interval time.Duration, look func(context.Context)) (stop func()) {
	return background(ctx, func(ctx context.Context) {
		_ = poll.Every(ctx, clock, interval, func() error { // It fails only if this function does.
			look(ctx)
			return nil
		})
	})
}
