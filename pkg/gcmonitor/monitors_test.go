package gcmonitor

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The running monitor has all Secrets, at resourceVersion 101.
func TestWhenAMonitorIsShared(t *testing.T) {
	for name, test := range map[string]struct {
		query  Query
		shared bool
	}{
		"an earlier state will do": {query: Query{NotOlderThan: "90"}, shared: true},
		"the same state":           {query: Query{NotOlderThan: "101"}, shared: true},
		"a later state":            {query: Query{NotOlderThan: "102"}},
		"the present":              {query: Query{}},
		"other namespaces":         {query: Query{NotOlderThan: "90", Namespaces: []string{"a"}}},
		"a filter":                 {query: Query{NotOlderThan: "90", Filter: func(Object) bool { return true }}},
		"a window":                 {query: Query{NotOlderThan: "90", Limit: 2}},
		"from etcd":                {query: Query{NotOlderThan: "90", PreferEtcd: true}},
	} {
		t.Run(name, func(t *testing.T) {
			monitors := newFakeAPI().monitors(t)
			running, release := monitors.Acquire(t.Context(), Query{Resource: secrets})
			defer release()
			if _, err := running.Wait(t.Context()); err != nil {
				t.Fatal(err)
			}
			test.query.Resource = secrets
			second, releaseSecond := monitors.Acquire(t.Context(), test.query)
			defer releaseSecond()
			if shared := second == running; shared != test.shared {
				t.Errorf("shared is %t", shared)
			}
		})
	}
}

func TestAMonitorRunsUntilItIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newFakeAPI()
		api.refuse = func(pageRequest) *metav1.Status { return &metav1.Status{Code: http.StatusServiceUnavailable} }
		requestsInAMinute := func() int {
			count := func() int {
				api.mu.Lock()
				defer api.mu.Unlock()
				return len(api.requests)
			}
			synctest.Wait()
			before := count()
			time.Sleep(time.Minute)
			return count() - before
		}
		ctx, cancel := context.WithCancel(t.Context())
		monitor, release := api.monitors(t).Acquire(ctx, Query{Resource: secrets})
		cancel()
		if requestsInAMinute() == 0 || monitor.State().Cause == nil {
			t.Errorf("it stopped with its caller's context, in the state %+v", monitor.State())
		}
		release()
		if requests := requestsInAMinute(); requests > 0 {
			t.Errorf("it made %d requests after its release", requests)
		}
		if _, err := monitor.Wait(t.Context()); err == nil {
			t.Error("a monitor that was stopped counts as synced")
		}
	})
}
