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

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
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
	// roomFactor allows for the objects, a copy of each in pages that are not packed full, and other clients' writes.
	roomFactor = 3
	// sizeAttempts tells an etcd that was slow to give its size from a store that has none to give.
	sizeAttempts = 3
)

// ErrNoSpace says that no compaction can make a write safe.
var ErrNoSpace = errors.New("etcd is too close to its quota")

// ErrNoSize says that the store has never been seen to report a size. etcd does, but kine may not, and has no quota either.
var ErrNoSize = errors.New("the API servers do not show the size of etcd")

// errSizeLate is waited out: an API server leaves the size out of its metrics when etcd takes over a second to give it.
var errSizeLate = apierror.Outage{Err: errors.New("etcd has stopped reporting its size to the API servers")}

// Probes look at the cluster on behalf of one write.
type Probes struct {
	// DatabaseBytes returns the size of etcd's file, as of notBefore or later, or 0 if it is not shown.
	DatabaseBytes func(ctx context.Context, notBefore time.Time) (int64, error)
	// ObjectBytes returns the size of the object to be written.
	ObjectBytes func(context.Context) (int64, error)
	// AwaitCompaction returns once all that was written so far has been compacted.
	AwaitCompaction func(ctx context.Context, why string) error
	// Queued is called when another migration is waiting for a compaction already.
	Queued func(why string)
}

// Guard is shared by all migrations that write to one etcd.
type Guard struct {
	limit limit
	clock clock.Clock
	// roomyUntil is how long, in Unix nanoseconds, writes need no grant.
	roomyUntil atomic.Int64
	inFlight   atomic.Int64
	waitsFor   atomic.Pointer[string]

	lock      chan struct{} // Guards the fields below.
	quota     int64
	size      int64
	sizeShown bool
	nearQuota bool
	grant     int64
	grantedAt time.Time
	// written counts since the last compaction, and mostWritten is its record.
	written, mostWritten int64
	// reusable is how much of the file the last compaction is believed to have freed.
	reusable int64
}

// NewGuard returns a guard for a quota in bytes. If that is 0, it goes by readQuota, which returns 0 if it cannot tell.
func NewGuard(stated int64, readQuota func(context.Context) int64, clock clock.Clock) *Guard {
	return &Guard{limit: limit{stated: stated, read: readQuota, clock: clock}, clock: clock, lock: make(chan struct{}, 1)}
}

// QuotaStated reports whether the user has given the quota.
func (g *Guard) QuotaStated() bool { return g.limit.stated > 0 }

// Roomy reports whether etcd was lately seen to be so empty that a write needs no Reserve.
func (g *Guard) Roomy() bool { return g.clock.Now().UnixNano() < g.roomyUntil.Load() }

// lookForRoom spares most clusters the grants. A migration adds one copy of each object, so all of
// them together cannot add much more than the file holds.
func (g *Guard) lookForRoom(ctx context.Context, probes Probes) error {
	knownToBeTight := g.size > 0 && !hasRoom(g.size, g.quota)
	if g.Roomy() || knownToBeTight {
		return nil
	}
	size, err := g.readSize(ctx, probes, time.Time{})
	if err != nil {
		return err
	}
	if hasRoom(size, g.limit.quota(ctx, size)) {
		g.roomyUntil.Store(g.clock.Now().Add(grantLifetime).UnixNano())
	}
	return nil
}

func (g *Guard) readSize(ctx context.Context, probes Probes, notBefore time.Time) (int64, error) {
	for range sizeAttempts {
		size, err := probes.DatabaseBytes(ctx, notBefore)
		if err != nil || size > 0 {
			g.sizeShown = g.sizeShown || size > 0
			return size, err
		}
		notBefore = g.clock.Now()
	}
	if g.sizeShown {
		return 0, errSizeLate
	}
	return 0, ErrNoSize
}

func hasRoom(size, quota int64) bool { return roomFactor*size <= usable(quota) }

// usable leaves the last tenth of the quota to the rest of the cluster.
func usable(quota int64) int64 { return quota / 10 * 9 }

// Reserve waits until one more write is safe. Call done after that write.
func (g *Guard) Reserve(ctx context.Context, probes Probes) (done func(), err error) {
	if err := g.acquireLock(ctx, probes); err != nil {
		return nil, err
	}
	defer func() { <-g.lock }()
	if err := g.lookForRoom(ctx, probes); err != nil || g.Roomy() {
		return func() {}, err
	}
	cost := int64(largestObject)
	measured := false
	for {
		if g.nearQuota && !measured {
			size, err := probes.ObjectBytes(ctx)
			if err != nil {
				return nil, err
			}
			cost = size + size/4 + 1024 // etcd's pages are not packed full.
			measured = true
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
	unseen := g.inFlight.Load() // The file may not show these writes yet.
	wasNearQuota := g.nearQuota
	if err := g.measure(ctx, probes); err != nil {
		return err
	}
	headroom := usable(g.quota) - g.size - unseen
	margin := (g.quota - g.size - unseen) / 3
	g.nearQuota = headroom < lowHeadroom
	g.grant = 0
	g.grantedAt = g.clock.Now()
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
	g.mostWritten = max(g.mostWritten, g.written)
	g.written = 0
	g.reusable = max(g.mostWritten/4*3, (g.quota-g.size)/3)
	return nil
}

func (g *Guard) measure(ctx context.Context, probes Probes) error {
	if err := poll.Sleep(ctx, g.clock, commitDelay); err != nil {
		return err
	}
	size, err := g.readSize(ctx, probes, g.clock.Now())
	if err != nil {
		return err
	}
	g.quota = g.limit.quota(ctx, size)
	switch {
	case size < g.size: // Defragmented, so nothing in the file is free.
		g.written = 0
		g.mostWritten = 0
		g.reusable = 0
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
	usage := fmt.Sprintf("its file holds %s of %s", humanize.IBytes(uint64(max(g.size, 0))), humanize.IBytes(uint64(max(g.quota, 0))))
	if g.limit.assumed() {
		usage += " (that quota is assumed: give etcd's --quota-backend-bytes as --etcd-quota-bytes)"
	}
	return usage
}
