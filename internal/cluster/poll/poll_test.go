package poll

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"
)

var errLook, errGaveUp = errors.New("the look failed"), errors.New("the caller gave up")

func TestWaits(t *testing.T) {
	until := func(done int, err error) func(context.Context, func() int) error {
		return func(ctx context.Context, look func() int) error {
			return Until(ctx, clock.RealClock{}, 2*time.Second, func() (bool, error) { return look() == done, err })
		}
	}
	every := func(err error) func(context.Context, func() int) error {
		return func(ctx context.Context, look func() int) error {
			return Every(ctx, clock.RealClock{}, 2*time.Second, func() error {
				look()
				return err
			})
		}
	}
	paced := func(ctx context.Context, look func() int) error {
		return UntilPaced(ctx, clock.RealClock{}, func() (time.Duration, bool, error) {
			looks := look()
			return time.Duration(looks) * time.Second, looks == 3, nil
		})
	}
	for name, test := range map[string]struct {
		wait        func(ctx context.Context, look func() int) error
		wantSeconds []int
		wantErr     error
	}{
		"Until looks at once":                 {wait: until(1, nil), wantSeconds: []int{0}},
		"Until looks again":                   {wait: until(2, nil), wantSeconds: []int{0, 2}},
		"Until stops at an error":             {wait: until(2, errLook), wantSeconds: []int{0}, wantErr: errLook},
		"Until is not done when it is ended":  {wait: until(9, nil), wantSeconds: []int{0, 2, 4}, wantErr: errGaveUp},
		"UntilPaced waits as long as told to": {wait: paced, wantSeconds: []int{0, 1, 3}},
		"Every waits first":                   {wait: every(nil), wantSeconds: []int{2, 4}},
		"Every stops at an error":             {wait: every(errLook), wantSeconds: []int{2}, wantErr: errLook},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeoutCause(t.Context(), 5*time.Second, errGaveUp)
				defer cancel()
				began := time.Now()
				var seconds []int
				err := test.wait(ctx, func() int {
					seconds = append(seconds, int(time.Since(began).Seconds()))
					return len(seconds)
				})
				if !errors.Is(err, test.wantErr) || !slices.Equal(seconds, test.wantSeconds) {
					t.Errorf("looked at %v s and returned %v, want %v s and %v", seconds, err, test.wantSeconds, test.wantErr)
				}
			})
		})
	}
}
