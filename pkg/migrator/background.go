package migrator

import (
	"context"

	"github.com/svm-controller/svm-controller/internal/pacing"
)

// background runs work until stop is called, which waits for it.
func background(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

// reportEvery calls report at the report interval, until stop is called.
func (r *run) reportEvery(ctx context.Context, report func()) (stop func()) {
	return background(ctx, func(ctx context.Context) {
		for pacing.Sleep(ctx, r.options.Clock, reportInterval) == nil {
			report()
		}
	})
}
