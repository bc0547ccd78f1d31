package migrator

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
)

// skippingClock is a fake clock on which every wait passes at once.
type skippingClock struct{ *testingclock.FakeClock }

func (c skippingClock) NewTimer(d time.Duration) clock.Timer {
	defer c.Step(d)
	return c.FakeClock.NewTimer(d)
}

func TestAStepIsRetried(t *testing.T) {
	const timeout = time.Minute
	refusal := func(code int32, message string) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: message}}
	}
	for name, c := range map[string]struct {
		err         error // The step gives it 100 times, and then works.
		want        string
		reason      Reason
		least, most time.Duration
	}{
		"an outage":       {apierror.Outage{Err: errors.New("connection refused")}, "<nil>", "", 4 * timeout, 7 * timeout},
		"a webhook":       {refusal(500, "webhook"), "trimming: webhook", ReasonTrimFailed, timeout, timeout + 4*time.Second},
		"no permission":   {refusal(403, `cannot get path "/"`), `trimming: cannot get path "/"`, ReasonForbidden, 10 * time.Second, 14 * time.Second},
		"a full etcd":     {refusal(500, "database space exceeded"), "trimming: database space exceeded", ReasonEtcdFull, 0, 0},
		"a refusal":       {refusal(422, "no"), "trimming: no", ReasonTrimFailed, 0, 0},
		"a final failure": {failf(ReasonNotMigratable, "final"), "final", ReasonNotMigratable, 0, 0},
		"a new start":     {startOver("moved"), "moved", "", 0, 0},
	} {
		now, calls, shown := skippingClock{testingclock.NewFakeClock(time.Time{})}, 0, []Reason{}
		status := &reporter{publish: func(s Status) { shown = append(shown, s.Reason) }, clock: now, retryTimeout: timeout}
		status.set(ReasonConfirming, "")
		err := status.retry(t.Context(), "trimming", ReasonTrimFailed, func() error {
			if calls++; calls > 100 {
				return nil
			}
			return c.err
		})
		took, wantShown := now.Since(time.Time{}), []Reason{ReasonConfirming}
		if took > 0 {
			wantShown = append(wantShown, ReasonOutage, ReasonConfirming)
		}
		failure, _ := errors.AsType[*Error](err)
		if fmt.Sprint(err) != c.want || cmp.Or(failure, &Error{}).Reason != c.reason || took < c.least || took > c.most || !slices.Equal(slices.Compact(shown), wantShown) {
			t.Errorf("%s: %#v after %s, showing %v", name, err, took, shown)
		}
	}
}

func TestASlowFirstRefusalAfterAnOutageIsRetried(t *testing.T) {
	now := skippingClock{testingclock.NewFakeClock(time.Unix(1, 0))}
	status := &reporter{publish: func(Status) {}, clock: now, retryTimeout: time.Minute}
	replies := []error{
		apierror.Outage{Err: errors.New("connection refused")},
		&apierrors.StatusError{ErrStatus: metav1.Status{Code: 403, Message: `cannot get path "/api/v1"`}},
		nil,
	}
	err := status.retry(t.Context(), "looking up", ReasonResourceNotFound, func() error {
		now.Step(2 * apierror.DeniedPatience) // A starting server holds each request.
		reply := replies[0]
		replies = replies[1:]
		return reply
	})
	if err != nil {
		t.Error(err)
	}
}
