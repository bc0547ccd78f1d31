package poller

import (
	"maps"
	"slices"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdlisters "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
)

func startedAt(times ...float64) *apiservers.State {
	state := &apiservers.State{}
	for _, started := range times {
		state.Servers = append(state.Servers, apiservers.Server{Metrics: apiservers.Metrics{Started: started}})
	}
	return state
}

func TestNeedsDiscovery(t *testing.T) {
	two := startedAt(1, 2)
	for name, test := range map[string]struct {
		before, now *apiservers.State
		after       time.Duration
		gap         string
		want        bool
	}{
		"nothing has changed":           {before: two, now: two, after: discoveryPeriod - 1},
		"it is old":                     {before: two, now: two, after: discoveryPeriod, want: true},
		"the first poll":                {now: two, want: true},
		"a restart":                     {before: two, now: startedAt(1, 3), want: true},
		"a new server":                  {before: two, now: startedAt(1, 2, 3), want: true},
		"a server is unseen":            {before: two, now: two, gap: "one was not reached", want: true},
		"the servers can never be read": {want: true},
	} {
		at := time.Unix(100, 0)
		discovered := Result{At: at, Servers: test.before}
		seen := Result{At: at.Add(test.after), Servers: test.now}
		if got := needsDiscovery(discovered, seen, test.gap); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestBuiltinsAreStoredWritableAndNoCRDs(t *testing.T) {
	crds := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{})
	if err := crds.Add(&apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "widgets.example.com"}}); err != nil {
		t.Fatal(err)
	}
	store := func(name, hash string, verbs ...string) catalog.Resource {
		return catalog.Resource{GVR: schema.ParseGroupResource(name).WithVersion("v1"), StorageVersionHash: hash, Verbs: verbs}
	}
	builtins := builtinsAmong([]catalog.Resource{
		store("secrets", "hash", "get", "list", "patch"),
		store("widgets.example.com", "hash", "get", "list", "patch"),
		store("unstored.example.com", "", "get", "list", "patch"),
		store("readonly.example.com", "hash", "get", "list"),
	}, crdlisters.NewCustomResourceDefinitionLister(crds))
	if got := slices.Sorted(maps.Keys(builtins)); !slices.Equal(got, []string{"secrets"}) {
		t.Errorf("got %q", got)
	}
}
