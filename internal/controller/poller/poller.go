// Package poller reads, for the controllers, what no watch reports: the API servers' state, and the built-in storage versions.
package poller

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	crdlisters "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

const (
	// retryPeriod is the longest wait after a failed poll.
	retryPeriod = 5 * time.Second
	// discoveryPeriod is for aggregated APIs. The others change their storage version only when a server starts.
	discoveryPeriod = time.Hour
)

// Result is shared, so it must not be changed.
type Result struct {
	// At is when the poll began.
	At time.Time
	// Builtins has each served store that is not a CRD's, by name.
	Builtins map[string]catalog.Resource
	// Servers is nil while their metrics cannot be read.
	Servers *apiservers.State
}

// Poller polls a cluster.
type Poller struct {
	clients *cluster.Clients
	period  time.Duration
	crds    crdlisters.CustomResourceDefinitionLister
	synced  cache.InformerSynced

	subscribers []chan struct{}
	latest      atomic.Pointer[Result]
	// discovered is the last result for which all of discovery was read.
	discovered Result
}

// New returns a poller. The caller runs the informer.
func New(clients *cluster.Clients, period time.Duration, crds crdinformers.CustomResourceDefinitionInformer) *Poller {
	return &Poller{clients: clients, period: period, crds: crds.Lister(), synced: crds.Informer().HasSynced}
}

// Latest is nil until the first poll.
func (p *Poller) Latest() *Result { return p.latest.Load() }

// Subscribe returns a channel that tells of new results. Call it before Run.
func (p *Poller) Subscribe() <-chan struct{} {
	polled := make(chan struct{}, 1)
	p.subscribers = append(p.subscribers, polled)
	return polled
}

// Run polls until ctx ends.
func (p *Poller) Run(ctx context.Context) error {
	if !cache.WaitForCacheSync(ctx.Done(), p.synced) || ctx.Err() != nil {
		return nil
	}
	logger := klog.FromContext(ctx)
	lastGap := ""
	// Only the end of ctx ends this, which is no failure.
	_ = poll.UntilPaced(ctx, p.clients.Clock, func() (time.Duration, bool, error) {
		wait := p.period
		gap, err := p.poll(ctx)
		if err != nil && ctx.Err() == nil {
			logger.Error(err, "Could not check storage versions and keys, and will try again")
			wait = min(wait, retryPeriod)
		}
		if gap != "" && gap != lastGap {
			logger.Info("Could not see every API server, so a change of keys may go unnoticed", "cause", safetext.Line(gap))
		}
		lastGap = gap
		return wait, false, nil
	})
	return nil
}

// poll publishes the storage versions even when the servers' state cannot be read.
func (p *Poller) poll(ctx context.Context) (gap string, _ error) {
	seen := Result{At: p.clients.Clock.Now(), Builtins: p.discovered.Builtins}
	scrape, scrapeErr := p.clients.Servers.Scrape(ctx, seen.At)
	if scrapeErr == nil {
		gap = scrape.Gap
		if !scrape.NoMetrics {
			seen.Servers = &scrape.State
		}
	}
	if needsDiscovery(p.discovered, seen, gap) {
		if err := p.discover(ctx, &seen); err != nil {
			return gap, err
		}
	}
	p.latest.Store(&seen)
	for _, subscriber := range p.subscribers {
		select {
		case subscriber <- struct{}{}:
		default:
		}
	}
	return gap, scrapeErr
}

func (p *Poller) discover(ctx context.Context, seen *Result) error {
	stores, unreadable, err := p.clients.Catalog.Stores(ctx)
	if err != nil {
		return err
	}
	seen.Builtins = builtinsAmong(stores, p.crds)
	p.discovered = *seen
	if len(unreadable) > 0 {
		p.discovered = Result{} // The next poll then reads discovery again, and catches up with those groups.
	}
	return nil
}

// builtinsAmong returns, by name, the stores that have a storage version, can be migrated, and are not a CRD's.
func builtinsAmong(stores []catalog.Resource, crds crdlisters.CustomResourceDefinitionLister) map[string]catalog.Resource {
	builtins := map[string]catalog.Resource{}
	for _, store := range stores {
		_, err := crds.Get(store.String())
		isCRD := err == nil
		if !isCRD && store.StorageVersionHash != "" && len(store.MissingVerbs()) == 0 {
			builtins[store.String()] = store
		}
	}
	return builtins
}

// needsDiscovery reports whether a storage version may have changed since discovery was read. It may wherever a server
// could have started unseen.
func needsDiscovery(discovered, seen Result, gap string) bool {
	return gap != "" || !sameProcesses(discovered.Servers, seen.Servers) || seen.At.Sub(discovered.At) >= discoveryPeriod
}

func sameProcesses(a, b *apiservers.State) bool {
	if a == nil || b == nil {
		return false
	}
	return slices.EqualFunc(a.Servers, b.Servers, func(a, b apiservers.Server) bool { return a.SameProcess(b.Metrics) })
}
