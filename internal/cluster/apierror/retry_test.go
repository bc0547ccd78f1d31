package apierror

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestIsOutage(t *testing.T) {
	for err, want := range map[error]bool{
		io.ErrUnexpectedEOF:                            true,
		statusError(503, "shutting down"):              true,
		statusError(429, "too many requests"):          true,
		statusError(500, `failed calling webhook "a"`): false,
		statusError(403, "forbidden"):                  false,
		errors.New("the disk is full"):                 false,
	} {
		if got := IsOutage(err); got != want {
			t.Errorf("%v: got %t", err, got)
		}
	}
}

func TestRetryRepeatsOnlyWhatMayPassAndNotForLong(t *testing.T) {
	for name, test := range map[string]struct {
		err   error
		takes time.Duration
		tries int
	}{
		"success":      {tries: 1},
		"refusal":      {err: statusError(422, "invalid"), tries: 1},
		"outage":       {err: statusError(503, "shutting down"), tries: 6},
		"slow webhook": {err: statusError(504, "timed out"), takes: 6 * time.Second, tries: 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			err := Retry(t.Context(), func() error {
				tries++
				time.Sleep(test.takes)
				return test.err
			})
			if !errors.Is(err, test.err) || tries != test.tries {
				t.Errorf("%s: %v after %d tries", name, err, tries)
			}
		})
	}
}
