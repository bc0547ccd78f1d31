package rotate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// testCluster has a clock and no clients.
func testCluster(note func(string)) *liveCluster {
	return &liveCluster{Clients: &cluster.Clients{Clock: clock.RealClock{}}, note: note}
}

func TestHowLongAFindingIsWaitedFor(t *testing.T) {
	const never, aWhile, forEver = "never", "a while", "for ever"
	for name, test := range map[string]struct {
		run  rotation
		kind verdict.Kind
		want string
	}{
		"unreachable at the start": {kind: kindUnreachable, want: never},
		"not ready at the start":   {kind: kindNotReady, want: aWhile},
		"unreachable, and to be given up": {
			run:  rotation{Options: Options{ForgetServers: []string{"cp2"}}},
			kind: kindUnreachable,
			want: aWhile,
		},
		"unreachable when resumed": {
			run:  rotation{result: Result{Plan: Plan{Resumed: true}}},
			kind: kindUnreachable,
			want: aWhile,
		},
		"a deploy is on its way":            {run: rotation{underway: true}, kind: kindNotLoaded, want: forEver},
		"missing all along":                 {run: rotation{underway: true}, kind: kindServerMissing, want: never},
		"missing all along, after a deploy": {run: rotation{underway: true, deployed: true}, kind: kindServerMissing, want: aWhile},
		"missing, and seen in this run":     {run: rotation{underway: true, sawAll: true}, kind: kindServerMissing, want: forEver},
	} {
		got := never
		if test.run.worthWaiting(test.kind, restartTime) {
			got = forEver
		} else if test.run.worthWaiting(test.kind, restartTime-time.Second) {
			got = aWhile
		}
		if got != test.want {
			t.Errorf("%s: %s, want %s", name, got, test.want)
		}
	}
}

func TestAWaitSaysEachReasonAndRepeatsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var notes []string
		live := testCluster(func(note string) { notes = append(notes, fmt.Sprint(time.Since(began), " ", note)) })
		err := live.await(t.Context(), func() (string, error) {
			switch {
			case time.Since(began) < 40*time.Second:
				return "cp1", nil
			case time.Since(began) < 45*time.Second:
				return "cp2", nil
			}
			return "", nil
		})
		want := []string{"0s Waiting: cp1", "30s Waiting: cp1", "40s Waiting: cp2"}
		if err != nil || !slices.Equal(notes, want) || time.Since(began) != 45*time.Second {
			t.Errorf("after %v: %q, %v", time.Since(began), notes, err)
		}
	})
}

func TestHowAWaitEnds(t *testing.T) {
	failure := errors.New("refused")
	interruption := errors.New("interrupted")
	for name, test := range map[string]struct {
		// secondLook is called once the wait has a reason.
		secondLook func(context.CancelCauseFunc) error
		want       string
	}{
		"an error": {secondLook: func(context.CancelCauseFunc) error { return failure }, want: "refused"},
		"an interruption is no success": {
			secondLook: func(cancel context.CancelCauseFunc) error {
				cancel(interruption)
				return nil
			},
			want: "interrupted while waiting: cp1",
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			noted := false
			err := testCluster(func(string) { noted = true }).await(ctx, func() (string, error) {
				if !noted {
					return "cp1", nil
				}
				return "", test.secondLook(cancel)
			})
			if fmt.Sprint(err) != test.want {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}

func TestWhichErrorsMayPass(t *testing.T) {
	for name, test := range map[string]struct {
		err  error
		want bool
	}{
		"the deploy command failed": {err: blockedf("%w: exit status 1", errDeployFailed), want: true},
		"the user said no":          {err: blockedf("%w", errNotConfirmed), want: true},
		"the servers are down":      {err: apierrors.NewServiceUnavailable("starting"), want: true},
		"the servers are busy":      {err: apierrors.NewTooManyRequests("busy", 1), want: true},
		"the file was edited":       {err: (&files{}).edited()},
		"the gate is closed":        {err: pass("go on", stageUndone(Migrate))},
	} {
		if got := mayPass(test.err); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
