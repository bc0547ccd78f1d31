package gcmonitor

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
)

const allKeys = "a/1 a/2 b/1 b/2 c/1"

func newFakeAPI() *fakeAPI { return &fakeAPI{keys: strings.Fields(allKeys), pageSize: 2} }

type refusal func(pageRequest) *metav1.Status

// between refuses the requests with these numbers, both included.
func between(first, last int, status metav1.Status) refusal {
	return func(request pageRequest) *metav1.Status {
		if request.number < first || request.number > last {
			return nil
		}
		return &status
	}
}

// holding refuses every page that would have an object.
func holding(key string, status metav1.Status) refusal {
	return func(request pageRequest) *metav1.Status {
		if !slices.Contains(request.keys, key) {
			return nil
		}
		return &status
	}
}

func expired(freshToken string) metav1.Status {
	return metav1.Status{Code: http.StatusGone, Reason: metav1.StatusReasonExpired, ListMeta: metav1.ListMeta{Continue: freshToken}}
}

func TestWhatAMonitorLists(t *testing.T) {
	const (
		forever = 1 << 30
		// longestBackoff is how late a timeout can be noticed.
		longestBackoff = 4 * time.Second
	)
	var (
		down       = metav1.Status{Code: http.StatusServiceUnavailable, Message: "down"}
		throttled  = metav1.Status{Code: http.StatusTooManyRequests, Details: &metav1.StatusDetails{RetryAfterSeconds: 20}}
		denied     = metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: `cannot list resource "secrets"`}
		notFound   = metav1.Status{Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound}
		unreadable = metav1.Status{Code: http.StatusInternalServerError, Message: `unable to transform key "/registry/secrets/b/1": no key`}
		webhook    = metav1.Status{Code: http.StatusInternalServerError, Message: "conversion webhook failed"}
	)
	for name, test := range map[string]struct {
		query  Query
		refuse refusal
		want   string
		// A monitor that does not sync ends in the phase, with an error that says this.
		phase Phase
		says  string
		// waits is the least that it takes.
		waits time.Duration
	}{
		"every page":       {want: allKeys},
		"some namespaces":  {query: Query{Namespaces: []string{"c", "a", "c"}}, want: "a/1 a/2 c/1"},
		"a filter":         {query: Query{Filter: func(o Object) bool { return o.NamespacedName().Name == "2" }}, want: "a/2 b/2"},
		"no version":       {query: Query{Resource: secrets.GroupResource().WithVersion("")}, want: allKeys},
		"a short outage":   {refuse: between(2, 4, down), want: allKeys, waits: 350 * time.Millisecond},
		"a Retry-After":    {refuse: between(2, 2, throttled), want: allKeys, waits: 20 * time.Second},
		"a late resource":  {refuse: between(1, 3, notFound), want: allKeys, waits: 350 * time.Millisecond},
		"a renewed token":  {refuse: between(2, 2, expired(metaclient.TokenFrom("b/1"))), want: allKeys},
		"an expired token": {refuse: between(3, 3, expired("")), want: allKeys},
		"a lasting outage": {
			refuse: between(2, forever, down), want: "a/1 a/2",
			phase: NotSynced, says: "secrets after a/2 could not be listed for 5m0s", waits: testSyncTimeout,
		},
		"a list that keeps starting over": {
			query: Query{Namespaces: []string{"a", "b"}}, refuse: holding("b/2", expired("")), want: "a/1 a/2",
			phase: NotSynced, says: "secrets in namespace b could not be listed", waits: testSyncTimeout,
		},
		"no permission": {
			refuse: between(1, forever, denied),
			phase:  NotSynced, says: "could not be listed for 10s", waits: apierror.DeniedPatience,
		},
		"a missing resource": {
			refuse: between(1, forever, notFound),
			phase:  Missing, says: "could not be listed for 1m0s", waits: testGracePeriod,
		},
		"a resource that discovery lacks": {
			query: Query{Resource: schema.GroupVersionResource{Resource: "widgets"}},
			phase: Missing, says: "does not serve widgets", waits: testGracePeriod,
		},
		"an unreadable object is named, and passed": {
			refuse: holding("b/1", unreadable), want: allKeys,
			phase: NotSynced, says: "b/1 could not be listed",
		},
		"a bad object hides only the rest of its namespace": {
			refuse: holding("b/1", webhook), want: "a/1 a/2 c/1",
			phase: NotSynced, says: "secrets in namespace b could not be listed", waits: testSyncTimeout,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newFakeAPI()
				api.refuse = test.refuse
				test.query.Resource = cmp.Or(test.query.Resource, secrets)
				began := time.Now()
				monitor, release := api.monitors(t).Acquire(t.Context(), test.query)
				defer release()
				snapshot, err := monitor.Wait(t.Context())

				if got := keysOf(snapshot); got != test.want {
					t.Errorf("listed %q, want %q", got, test.want)
				}
				if took := time.Since(began); took < test.waits || took > test.waits+longestBackoff {
					t.Errorf("took %s, want %s", took, test.waits)
				}
				if got, want := monitor.State().Phase, cmp.Or(test.phase, Synced); got != want {
					t.Errorf("the phase is %s, want %s", got, want)
				}
				failure, failed := errors.AsType[*SyncError](err)
				switch {
				case test.phase == "" && err != nil:
					t.Error(err)
				case test.phase != "" && (!failed || failure.Phase != test.phase || !strings.Contains(failure.Message, test.says)):
					t.Errorf("the error is %v, want %s: %s", err, test.phase, test.says)
				}
			})
		})
	}
}

func TestASnapshotHasTheFirstPagesResourceVersion(t *testing.T) {
	for _, preferEtcd := range []bool{false, true} {
		api := newFakeAPI()
		monitor, release := api.monitors(t).Acquire(t.Context(), Query{Resource: secrets, PreferEtcd: preferEtcd})
		snapshot, err := monitor.Wait(t.Context())
		release()
		if err != nil || snapshot.ResourceVersion != "101" || len(api.requests) != 3 {
			t.Fatalf("%d requests gave %+v, %v", len(api.requests), snapshot, err)
		}
		if fromEtcd := api.requests[0].token == metaclient.FirstPageToken(); fromEtcd != preferEtcd {
			t.Errorf("with PreferEtcd %t, the first token is %q", preferEtcd, api.requests[0].token)
		}
	}
}

func TestWindowsHaveEachObjectOnce(t *testing.T) {
	for name, test := range map[string]struct {
		namespaces []string
		refuse     refusal
		want       []string
		remaining  []int64
	}{
		"all namespaces":          {want: []string{"a/1 a/2", "b/1 b/2", "c/1"}, remaining: []int64{3, 1, 0}},
		"named namespaces":        {namespaces: []string{"a", "c"}, want: []string{"a/1 a/2", "c/1"}, remaining: []int64{0, 0}},
		"a list that starts over": {refuse: between(2, 2, expired("")), want: []string{"a/1 a/2", "b/1 b/2", "c/1"}, remaining: []int64{3, 1, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newFakeAPI()
				api.refuse = test.refuse
				monitors := api.monitors(t)
				var got []string
				var remaining []int64
				for next := (&Position{}); next != nil && len(got) <= len(test.want); {
					monitor, release := monitors.Acquire(t.Context(), Query{Resource: secrets, Namespaces: test.namespaces, Limit: 2, From: *next})
					snapshot, err := monitor.Wait(t.Context())
					release()
					if err != nil {
						t.Fatal(err)
					}
					got = append(got, keysOf(snapshot))
					remaining = append(remaining, snapshot.Remaining)
					next = snapshot.Next
				}
				if !slices.Equal(got, test.want) || !slices.Equal(remaining, test.remaining) {
					t.Errorf("the windows are %q with %v remaining, want %q with %v", got, remaining, test.want, test.remaining)
				}
			})
		})
	}
}
