// Package gcmonitor gets the metadata of every object of a resource, as
// kube-controller-manager's garbage collector does for the built-in migrator.
//
// A monitor reads consistent pages and never watches: a watch would echo each
// write of a migration, and is refused when one object is unreadable.
package gcmonitor

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
)

// Options bound how long a monitor may take to sync.
type Options struct {
	// GracePeriod is how long a resource may be missing, since discovery lags.
	GracePeriod time.Duration
	// SyncTimeout is how long listing may make no progress.
	SyncTimeout time.Duration
	// Clock defaults to the real one.
	Clock clock.Clock
}

// Query says what to monitor.
type Query struct {
	// Resource without a version is monitored in the one that discovery prefers.
	Resource schema.GroupVersionResource
	// Namespaces limits the objects. Empty means all.
	Namespaces []string
	// NotOlderThan allows sharing a monitor that is at or past this
	// resourceVersion. Empty asks for the present, and so for a new monitor.
	NotOlderThan string
	// Filter, if set, is shown each object at least once, and chooses those that the snapshot keeps. Such a monitor is never shared.
	Filter func(Object) bool
	// Limit, if set, ends a snapshot once it has that many objects, unless some could not be listed.
	// It is for resources that are listed in key order, as those in etcd are.
	Limit int
	// From is the Next of the snapshot before.
	From Position
	// PreferEtcd passes over the watch cache where the API server allows it, since a restore of etcd can leave
	// objects out of that. It is for kube-apiserver's own resources and custom resources, not for aggregated APIs.
	PreferEtcd bool
}

// Monitors starts monitors on demand, shares them while they are in use, and frees them on release.
type Monitors struct {
	client  *metaclient.Client
	catalog *catalog.Catalog
	options Options

	mu    sync.Mutex
	users map[*Monitor]int
}

// New returns the monitors of the cluster at config. None runs until it is acquired.
func New(config *rest.Config, options Options) (*Monitors, error) {
	client, err := metaclient.New(config)
	if err != nil {
		return nil, err
	}
	discovery, err := catalog.New(config)
	if err != nil {
		return nil, err
	}
	return NewForClients(client, discovery, options), nil
}

// NewForClients is New for this module's own callers, which have the clients already.
func NewForClients(client *metaclient.Client, discovery *catalog.Catalog, options Options) *Monitors {
	options.Clock = cmp.Or[clock.Clock](options.Clock, clock.RealClock{})
	return &Monitors{client: client, catalog: discovery, options: options, users: map[*Monitor]int{}}
}

// Acquire returns a monitor for the query. It runs until its last user calls
// release, whatever becomes of ctx, and the last release waits for it to stop.
func (m *Monitors) Acquire(ctx context.Context, query Query) (monitor *Monitor, release func()) {
	inKeyOrder := func(a, b string) int { return cmp.Compare(a+"/", b+"/") }
	query.Namespaces = slices.Compact(slices.SortedFunc(slices.Values(query.Namespaces), inKeyOrder))
	m.mu.Lock()
	defer m.mu.Unlock()
	for running := range m.users {
		if running.answers(query) {
			monitor = running
		}
	}
	if monitor == nil {
		monitor = m.start(ctx, query)
	}
	m.users[monitor]++
	return monitor, sync.OnceFunc(func() { m.release(monitor) })
}

func (m *Monitors) start(ctx context.Context, query Query) *Monitor {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	monitor := &Monitor{query: query, stop: stop, done: make(chan struct{}), state: State{Phase: NotSynced}}
	go func() {
		defer close(monitor.done)
		monitor.snapshot, monitor.err = newLister(m, monitor).run(ctx)
	}()
	return monitor
}

func (m *Monitors) release(monitor *Monitor) {
	m.mu.Lock()
	m.users[monitor]--
	last := m.users[monitor] == 0
	if last {
		delete(m.users, monitor)
	}
	m.mu.Unlock()
	if last {
		monitor.stop()
		<-monitor.done
	}
}

// answers reports whether a running monitor can be shared with the asker of a query.
func (m *Monitor) answers(query Query) bool {
	state := m.State()
	order, err := resourceversion.CompareResourceVersion(state.ResourceVersion, query.NotOlderThan)
	freshEnough := err == nil && order >= 0
	unfiltered := m.query.Filter == nil && query.Filter == nil
	sameObjects := m.query.Resource == query.Resource && slices.Equal(m.query.Namespaces, query.Namespaces)
	sameWindow := m.query.Limit == query.Limit && m.query.From == query.From
	sameSource := m.query.PreferEtcd == query.PreferEtcd
	return freshEnough && state.Cause == nil && unfiltered && sameObjects && sameWindow && sameSource
}
