package harness

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Timeout bounds each wait. It is generous because tests share a loaded machine.
const Timeout = slowdown * 3 * time.Minute

const pollInterval = 100 * time.Millisecond

type permanentError struct{ error }

// Permanent wraps an error so that it ends a Poll at once.
func Permanent(err error) error { return permanentError{err} }

// Poll calls check until it returns nil. When time runs out, the error says what check last saw.
func Poll(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if permanent, ok := errors.AsType[permanentError](err); ok {
			return permanent.error
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w; last seen: %w", ctx.Err(), last)
		case <-time.After(pollInterval):
		}
	}
}
