package writer

import (
	"strconv"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// lostTries answers the relabels of as many attempts with failure, and each read in between with a later state.
func lostTries(attempts int, failure answer) (answers []answer) {
	resourceVersion := 5
	for range attempts {
		answers = append(answers, failure)
		for range maxConflicts - 1 {
			resourceVersion++
			state := object(strconv.Itoa(resourceVersion), "operator v2", "m v1")
			state.meta.ManagedFields[0].Time = &metav1.Time{Time: time.Unix(2, 0)}
			state.meta.ManagedFields[1].Time = &metav1.Time{Time: time.Unix(1, 0)}
			answers = append(answers, state, failure)
		}
	}
	return answers
}

func TestABusyObject(t *testing.T) {
	const gaveUp = "failed; Conflict: the field manager operator changed it before each try"
	relabelled := object("999", "operator v2", "m v2")
	for name, c := range map[string]struct {
		answers                 []answer
		postponed, waitedInVain bool
		want                    string
		least, most             time.Duration
	}{
		"is written in a pause": {answers: append(lostTries(2*maxUnexplained, conflict), relabelled),
			want: "rewritten, relabelled", least: 20 * time.Second, most: retryTimeout},
		"fails without one": {answers: lostTries(40, conflict), want: gaveUp, least: retryTimeout, most: retryTimeout + 4*time.Second},
		"leaves a webhook its whole timeout": {answers: append(lostTries(14, conflict), webhookDown),
			want: "failed; InternalError", least: retryTimeout + 20*time.Second, most: 2 * retryTimeout},
		"does not hold up the next window":  {answers: lostTries(1, conflict), postponed: true, want: gaveUp},
		"is not waited for after another":   {answers: lostTries(1, conflict), waitedInVain: true, want: gaveUp},
		"keeps a refusal as its real cause": {answers: lostTries(1, invalid), want: "failed; Invalid: bad spec"},
	} {
		t.Run(name, func(t *testing.T) {
			r, client := newRetrier(c.answers...)
			r.Writer.CRD = definition(t, "None")
			r.busy.waitedInVain.Store(c.waitedInVain)
			var awaited error
			client.during = func() {
				awaited = r.BusyObject()
				if outage := r.Breaker.Outage(); outage != nil && !strings.Contains(outage.Error(), "webhook") {
					t.Errorf("conflicts are taken for an outage: %v", outage)
				}
			}
			task := object("5", "m v1").task()
			task.Postponed = func() bool { return c.postponed }
			if err := r.Admit(t.Context()); err != nil {
				t.Fatal(err)
			}
			began := r.Writer.Clock.Now()
			got := describe(r.Write(t.Context(), t.Context(), task))
			if took := r.Writer.Clock.Since(began); !strings.HasPrefix(got, c.want) || took < c.least || took > c.most {
				t.Errorf("%s after %s", got, took)
			}
			if (awaited != nil) != (c.least > 0) || r.BusyObject() != nil {
				t.Errorf("awaited in the last request: %v, and afterwards: %v", awaited, r.BusyObject())
			}
		})
	}
}
