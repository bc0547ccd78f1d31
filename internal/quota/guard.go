// Package quota keeps a migration from filling etcd.
//
// Each write adds a copy of the object until compaction frees the old one. The
// API server shows only the size of etcd's file, which never shrinks, and not
// how much of it is free. So the guard hands out space in small grants and looks
// at the file after each: near the quota it waits for a compaction, and then
// goes on for as long as the file does not grow.
package quota

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/pacing"
)

const (
	// largestObject is above etcd's default limit on a request.
	largestObject = 2 << 20
	// lowHeadroom is the headroom below which objects are measured instead of taken to be the largest.
	lowHeadroom = 256 << 20
	// commitDelay outlasts the 100 ms for which etcd keeps writes out of its file.
	commitDelay = 150 * time.Millisecond
	// grantLifetime bounds how long other clients' writes go unnoticed.
	grantLifetime = 10 * time.Second
)

// ErrNoSpace says that no compaction can make a write safe.
var ErrNoSpace = errors.New("etcd is too close to its quota")

// Probes look at the cluster on behalf of one write.
type Probes struct {
	// DatabaseBytes returns the present size of etcd's file.
	DatabaseBytes func(context.Context) (int64, error)
	// ObjectBytes returns the size of the object to be written.
	ObjectBytes func(context.Context) (int64, error)
	// AwaitCompaction returns once all that was written so far has been compacted.
	AwaitCompaction func(ctx context.Context, why string) error
	// Queued is called when another migration is waiting for a compaction already.
	Queued func(why string)
}

// Guard is shared by all migrations that write to one etcd.
type Guard struct {
	quota    int64
	clock    clock.Clock
	inFlight atomic.Int64
	waitsFor atomic.Pointer[string]

	lock      chan struct{} // Guards the fields below.
	size      int64
	nearQuota bool
	grant     int64
	grantedAt time.Time
	// written counts since the last compaction, and mostWritten is its record.
	written, mostWritten int64
	// reusable is how much of the file the last compaction is believed to have freed.
	reusable int64
}

// NewGuard returns a guard for a quota in bytes.
func NewGuard(quota int64, clock clock.Clock) *Guard {
	return &Guard{quota: quota, clock: clock, lock: make(chan struct{}, 1)}
}

// Reserve waits until one more write is safe. Call done after that write.
func (g *Guard) Reserve(ctx context.Context, probes Probes) (done func(), err error) {
	if err := g.acquireLock(ctx, probes); err != nil {
		return nil, err
	}
	defer func() { <-g.lock }()
	for cost, measured := int64(largestObject), false; ; {
		if g.nearQuota && !measured {
			size, err := probes.ObjectBytes(ctx)
			if err != nil {
				return nil, err
			}
			cost, measured = size+size/4+1024, true // etcd's pages are not packed full.
		}
		if g.grant >= cost && g.clock.Since(g.grantedAt) < grantLifetime {
			g.grant -= cost
			if measured {
				g.written += cost
			}
			g.inFlight.Add(cost)
			return func() { g.inFlight.Add(-cost) }, nil
		}
		if err := g.renewGrant(ctx, probes, cost); err != nil {
			return nil, err
		}
	}
}

func (g *Guard) acquireLock(ctx context.Context, probes Probes) error {
	for {
		select {
		case g.lock <- struct{}{}:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-g.clock.After(time.Second):
			if why := g.waitsFor.Load(); why != nil {
				probes.Queued(*why)
			}
		}
	}
}

func (g *Guard) renewGrant(ctx context.Context, probes Probes, cost int64) error {
	unseen, wasNearQuota := g.inFlight.Load(), g.nearQuota
	if err := g.measure(ctx, probes); err != nil {
		return err
	}
	// The last tenth of the quota is left to the rest of the cluster.
	headroom := g.quota/10*9 - g.size - unseen
	margin := (g.quota - g.size - unseen) / 3
	g.nearQuota = headroom < lowHeadroom
	g.grant, g.grantedAt = 0, g.clock.Now()
	switch {
	case g.nearQuota && !wasNearQuota: // The caller measures the object first.
	case headroom/2 >= max(cost, min(g.quota/128, lowHeadroom/2)):
		g.grant = headroom / 2
	case min(g.reusable, margin) >= cost:
		g.grant = min(g.reusable, margin)
		g.reusable -= g.grant
	case (g.quota-g.size)/3 < cost:
		return fmt.Errorf("%w: %s. Defragment etcd, or raise the quota", ErrNoSpace, g.usage())
	case g.reusable >= cost: // Only the writes in flight are in the way.
	default:
		return g.awaitCompaction(ctx, probes)
	}
	return nil
}

func (g *Guard) awaitCompaction(ctx context.Context, probes Probes) error {
	why := g.usage()
	g.waitsFor.Store(&why)
	defer g.waitsFor.Store(nil)
	if err := probes.AwaitCompaction(ctx, why); err != nil {
		return err
	}
	if err := g.measure(ctx, probes); err != nil {
		return err
	}
	g.mostWritten, g.written = max(g.mostWritten, g.written), 0
	g.reusable = max(g.mostWritten/4*3, (g.quota-g.size)/3)
	return nil
}

func (g *Guard) measure(ctx context.Context, probes Probes) error {
	if err := pacing.Sleep(ctx, g.clock, commitDelay); err != nil {
		return err
	}
	size, err := probes.DatabaseBytes(ctx)
	if err != nil {
		return err
	}
	switch {
	case size < g.size: // Defragmented, so nothing in the file is free.
		g.written, g.mostWritten, g.reusable = 0, 0, 0
	case size > g.size:
		g.reusable = 0
		if !g.nearQuota && g.size > 0 {
			g.written += size - g.size
		}
	}
	g.size = size
	return nil
}

func (g *Guard) usage() string {
	return fmt.Sprintf("its file holds %s of %s", humanize.IBytes(uint64(max(g.size, 0))), humanize.IBytes(uint64(max(g.quota, 0))))
}
