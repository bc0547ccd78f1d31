// Package poller reads, for the controllers, what no watch reports: the API servers' state, and the built-in storage versions.
package poller

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	crdlisters "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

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
	period  time.Duration
	catalog *catalog.Catalog
	servers *apiservers.Pool
	crds    crdlisters.CustomResourceDefinitionLister
	synced  cache.InformerSynced
	clock   clock.Clock

	subscribers []chan struct{}
	latest      atomic.Pointer[Result]
	// discovered is the last result for which all of discovery was read.
	discovered Result
}

// New returns a poller. synced tells when crds can be used.
func New(config *rest.Config, period time.Duration, crds crdlisters.CustomResourceDefinitionLister, synced cache.InformerSynced, clock clock.Clock) (*Poller, error) {
	discovery, err := catalog.New(config)
	return &Poller{period: period, catalog: discovery, servers: apiservers.NewPool(config, clock), crds: crds, synced: synced, clock: clock}, err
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
	logger := klog.FromContext(ctx)
	defer p.servers.Close()
	for lastGap := ""; ctx.Err() == nil && cache.WaitForCacheSync(ctx.Done(), p.synced); {
		wait := p.period
		gap, err := p.poll(ctx)
		if err != nil && ctx.Err() == nil {
			logger.Error(err, "Could not check storage versions and keys, and will try again")
			wait = min(wait, retryPeriod)
		}
		if gap != "" && gap != lastGap {
			logger.Info("A key change may go unnoticed", "cause", safetext.Line(gap))
		}
		lastGap = gap
		_ = poll.Sleep(ctx, p.clock, wait) // The loop sees the end of ctx.
	}
	return nil
}

// poll publishes the storage versions even when the servers' state cannot be read.
func (p *Poller) poll(ctx context.Context) (gap string, _ error) {
	seen := Result{At: p.clock.Now(), Builtins: p.discovered.Builtins}
	scrape, scrapeErr := p.servers.Scrape(ctx, seen.At)
	if scrapeErr == nil {
		if gap = scrape.Gap; !scrape.NoMetrics {
			seen.Servers = &scrape.State
		}
	}
	if gap != "" || !sameProcesses(p.discovered.Servers, seen.Servers) || seen.At.Sub(p.discovered.At) >= discoveryPeriod {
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
	stores, unreadable, err := p.catalog.Stores(ctx)
	if err != nil {
		return err
	}
	seen.Builtins = map[string]catalog.Resource{}
	for _, store := range stores {
		if _, notCRD := p.crds.Get(store.String()); notCRD != nil && store.StorageVersionHash != "" && len(store.MissingVerbs()) == 0 {
			seen.Builtins[store.String()] = store
		}
	}
	if p.discovered = (Result{}); len(unreadable) == 0 { // Otherwise the next poll catches up with those groups.
		p.discovered = *seen
	}
	return nil
}

func sameProcesses(a, b *apiservers.State) bool {
	return a != nil && b != nil && slices.EqualFunc(a.Servers, b.Servers, func(a, b apiservers.Server) bool { return a.SameProcess(b.Metrics) })
}
