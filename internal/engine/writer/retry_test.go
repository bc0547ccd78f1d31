package writer

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
)

const retryTimeout = time.Minute

func newRetrier(answers ...answer) (*Retrier, *fakeClient) {
	w, client := newWriter(answers...)
	return &Retrier{Writer: w, Breaker: pacing.NewBreaker(w.Clock), Timeout: retryTimeout, Throttled: func(time.Duration) {}}, client
}

// run writes one object, and says how long that took on the fake clock. With
// one place in flight, a place that is not given back fails the test.
func run(ctx context.Context, t *testing.T, r *Retrier) (string, time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := r.Admit(ctx); err != nil {
		t.Fatal(err)
	}
	began := r.Writer.Clock.Now()
	got := describe(r.Write(ctx, t.Context(), object("5").task()))
	took := r.Writer.Clock.Since(began)
	next, cancelNext := context.WithTimeout(t.Context(), time.Minute)
	defer cancelNext()
	if err := r.Writer.Flow.Acquire(next); err != nil {
		t.Fatal(err)
	}
	r.Writer.Flow.Release()
	return got, took
}

func TestRetries(t *testing.T) {
	const oneDelay = 4 * time.Second
	times := func(n int, answers ...answer) []answer { return slices.Repeat(answers, n) }
	written, same, throttled := object("6"), object("5"), answer{err: apierrors.NewTooManyRequests("slow down", 20)}
	for name, c := range map[string]struct {
		// hasCanary has another object written first. Its dry runs then take every second answer.
		hasCanary   bool
		answers     []answer
		want        string
		least, most time.Duration
		throttled   time.Duration
		requests    int // Unchecked if 0.
	}{
		"no failure":            {answers: []answer{written}, want: "rewritten", requests: 1},
		"a refusal is final":    {answers: []answer{invalid, same}, want: "failed; Invalid: bad spec", requests: 3},
		"unreadable is final":   {answers: []answer{unreadable}, want: "failed; Unreadable: the API server cannot read the stored object: no matching prefix found", requests: 1},
		"a full etcd stops all": {answers: []answer{etcdFull}, want: "error: " + etcdFull.err.Error(), requests: 1},
		"the namespace is gone": {answers: []answer{notFound("namespaces", "ns"), same}, requests: 2,
			want: "failed; NamespaceGone: the object is still stored, but its namespace is gone. Recreating namespace ns allows the rewrite; deleting it again deletes the object"},
		"an outage has no limit":    {answers: append(times(100, unreachable), written), want: "rewritten", least: 4 * retryTimeout, most: 100 * oneDelay, requests: 101},
		"an outage uses up no time": {answers: append(times(100, unreachable), webhookDown, written), want: "rewritten", least: 4 * retryTimeout, most: 101 * oneDelay},
		"a 429 waits as asked":      {answers: append(times(5, throttled), written), want: "rewritten", least: 100 * time.Second, most: 100 * time.Second, throttled: 100 * time.Second},
		"a webhook comes back":      {answers: append(times(10, webhookDown), written), want: "rewritten", least: 10 * time.Second, most: retryTimeout, requests: 11},
		"a webhook stays down":      {answers: []answer{webhookDown}, want: "failed; InternalError: failed calling webhook", least: retryTimeout, most: retryTimeout + oneDelay},
		"roles load late":           {answers: []answer{denied, same, written}, want: "rewritten", least: 50 * time.Millisecond, most: time.Second},
		"no permission":             {answers: []answer{denied}, want: "failed; Forbidden: " + denied.err.Error(), least: apierror.DeniedPatience, most: apierror.DeniedPatience + oneDelay},
		"a bad object on a good server": {hasCanary: true, answers: times(20, unexplained, conflict),
			want: "failed; InternalError: it broke", least: 3 * time.Second, most: oneDelay, requests: 14},
		"a bad server":            {hasCanary: true, answers: []answer{unexplained}, want: "failed; InternalError: it broke", least: retryTimeout, most: retryTimeout + oneDelay},
		"nothing to compare with": {answers: []answer{unexplained}, want: "failed; InternalError: it broke", least: retryTimeout, most: retryTimeout + oneDelay},
	} {
		t.Run(name, func(t *testing.T) {
			r, client := newRetrier(written)
			if c.hasCanary {
				run(t.Context(), t, r)
			}
			client.answers, client.requests = c.answers, nil
			var throttled time.Duration
			r.Throttled = func(delay time.Duration) { throttled += delay }
			got, took := run(t.Context(), t, r)
			if got != c.want || took < c.least || took > c.most || throttled != c.throttled || c.requests != 0 && len(client.requests) != c.requests {
				t.Errorf("%s after %s, %s of it throttled, and %d requests", got, took, throttled, len(client.requests))
			}
			if c.hasCanary && strings.Count(client.log(), "?") != len(client.requests)/2 {
				t.Errorf("the canary must only be dry-run: %s", client.log())
			}
			if outage := r.Breaker.Outage(); outage != nil {
				t.Errorf("still backing off: %v", outage)
			}
		})
	}
}

func TestATimeoutIsWaitedOutOnlyOnce(t *testing.T) {
	r, client := newRetrier(webhookDown)
	run(t.Context(), t, r)
	if got, took := run(t.Context(), t, r); !strings.HasPrefix(got, "failed") || took != 0 {
		t.Errorf("the second object: %s after %s", got, took)
	}
	client.answers, client.requests = []answer{unexplained, object("6")}, nil
	if got, _ := run(t.Context(), t, r); got != "rewritten" {
		t.Errorf("another class of error: %s", got)
	}
}

func TestAnOutageNamesItsCause(t *testing.T) {
	r, client := newRetrier(append(slices.Repeat([]answer{unreachable}, 5), object("6"))...)
	var outage error
	client.during = func() { outage = r.Breaker.Outage() }
	if run(t.Context(), t, r); outage == nil || outage.Error() != "ns/a: connection refused" {
		t.Errorf("outage = %v", outage)
	}
}

func TestAPauseLetsTheWriteFinishButNotRetry(t *testing.T) {
	for want, reply := range map[string]answer{"rewritten": object("6"), "error: paused": invalid} {
		r, client := newRetrier(reply)
		ctx, pause := context.WithCancelCause(t.Context())
		client.during = func() { pause(errors.New("paused")) }
		if got, took := run(ctx, t, r); got != want || took != 0 {
			t.Errorf("%s after %s, want %s", got, took, want)
		}
		pause(nil)
	}
}

func TestADenialThatAStartingServerHeldIsRetried(t *testing.T) {
	for _, first := range [][]answer{nil, {unreachable}} {
		r, client := newRetrier(append(first, denied, object("5"), object("6"))...)
		client.during = func() { r.Writer.Clock.(skippingClock).Step(2 * apierror.DeniedPatience) }
		if got, _ := run(t.Context(), t, r); got != "rewritten" {
			t.Errorf("%s after %q", got, client.log())
		}
	}
}

func TestAnObjectThatHangsIsPostponedOnlyOnAServerThatWorks(t *testing.T) {
	for name, c := range map[string]struct {
		canary    answer
		postponed bool
	}{"the server works": {conflict, true}, "an outage": {webhookDown, false}} {
		r, client := newRetrier(object("6"))
		run(t.Context(), t, r)
		client.answers, client.requests = []answer{webhookDown, c.canary, object("6")}, nil
		task := object("5").task()
		task.Postponed = func() bool { return true }
		if err := r.Admit(t.Context()); err != nil {
			t.Fatal(err)
		}
		result, err := r.Write(t.Context(), t.Context(), task)
		if err != nil || (result.Outcome == Failed) != c.postponed {
			t.Errorf("%s: %s", name, describe(result, err))
		}
	}
}
