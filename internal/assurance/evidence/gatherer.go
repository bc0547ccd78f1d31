// Package evidence gathers, from the API servers and etcd, the plain data that package assurance judges.
package evidence

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

// maxScrapeAge limits how old a scrape can be, whatever the caller would accept.
const maxScrapeAge = 10 * time.Second

// Gatherer holds the connections to one cluster. It is safe for concurrent use, and concurrent callers share
// scrapes. An error from it is an outage, and worth retrying: missing permissions are part of the evidence.
type Gatherer struct {
	pool  *apiservers.Pool
	etcd  etcd.Reader // nil without etcd
	clock clock.Clock
	// began is when the question was asked. The pool may hold a scrape from an earlier one, which is no evidence for this.
	began time.Time
	// etcdWitnessed means that etcd has been shown to be this cluster's.
	etcdWitnessed atomic.Bool
}

// New returns a gatherer. source is nil without access to etcd.
func New(clients *cluster.Clients, source etcd.Reader) *Gatherer {
	return &Gatherer{pool: clients.Servers, etcd: source, clock: clients.Clock, began: clients.Clock.Now()}
}

// Scrape returns one that began at notBefore or later, and in any case lately.
func (g *Gatherer) Scrape(ctx context.Context, notBefore time.Time) (*apiservers.Scrape, error) {
	bounds := []time.Time{notBefore, g.began, g.clock.Now().Add(-maxScrapeAge)}
	return g.pool.Scrape(ctx, slices.MaxFunc(bounds, time.Time.Compare))
}

// DatabaseBytes returns the size of the largest etcd database, as of notBefore or later. It is 0 if no server shows it.
func (g *Gatherer) DatabaseBytes(ctx context.Context, notBefore time.Time) (size int64, err error) {
	scrape, err := g.Scrape(ctx, notBefore)
	if err != nil {
		return 0, err
	}
	for _, server := range scrape.Servers {
		size = max(size, server.DatabaseBytes)
	}
	return size, nil
}

// CompactionInterval returns how often the API servers compact etcd, if they say. 0 means never.
func (g *Gatherer) CompactionInterval(ctx context.Context) (_ time.Duration, known bool) {
	scrape, err := g.Scrape(ctx, time.Time{})
	if err != nil {
		return 0, false
	}
	return scrape.CompactionInterval()
}

// observed is an observation, with the connections that it was made over.
type observed struct {
	assurance.Observation
	scrape *apiservers.Scrape
}

func (o *observed) update(scrape *apiservers.Scrape) {
	o.scrape = scrape
	o.State = scrape.State
}

func (g *Gatherer) observe(ctx context.Context, s assurance.Subject, notBefore time.Time) (*observed, error) {
	o, err := g.observeOnce(ctx, s, notBefore)
	if err != nil && ctx.Err() == nil {
		return g.observeOnce(ctx, s, g.clock.Now()) // A shared scrape's connection may have closed since.
	}
	return o, err
}

func (g *Gatherer) observeOnce(ctx context.Context, s assurance.Subject, notBefore time.Time) (*observed, error) {
	scrape, err := g.Scrape(ctx, notBefore)
	if err != nil {
		return nil, err
	}
	o := &observed{Observation: assurance.Observation{Subject: s, State: scrape.State}, scrape: scrape}
	for _, conn := range scrape.Conns {
		hash, err := versionHash(ctx, conn, s)
		if err != nil {
			return nil, err
		}
		o.VersionHashes = append(o.VersionHashes, hash)
	}
	if len(scrape.Conns) <= 1 {
		return o, nil
	}
	// Behind a balancer it cannot be told who answered. So ask again while all answers are
	// alike, and let one that differs stand for the last server.
	allAlike := func() bool { return len(slices.Compact(slices.Clone(o.VersionHashes))) == 1 }
	for asked := len(scrape.Conns); asked < scrape.Tries() && allAlike(); asked++ {
		hash, err := versionHash(ctx, scrape.Conns[0], s)
		if err != nil {
			return nil, err
		}
		o.VersionHashes[len(o.VersionHashes)-1] = hash
	}
	return o, nil
}

func versionHash(ctx context.Context, conn *apiservers.Conn, s assurance.Subject) (string, error) {
	resource, err := conn.Catalog.Lookup(ctx, s.Resource.GVR)
	if _, missing := errors.AsType[*catalog.NotFoundError](err); missing {
		return assurance.NotServed, nil
	}
	return resource.StorageVersionHash, err
}
