package migrator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/engine/quota"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const (
	compactionPollInterval = 2 * time.Second
	// unseenCompactionPeriod ends a wait for a compaction that may never show, where the interval is not known.
	// The guard then finds out by the size of etcd's file.
	unseenCompactionPeriod = 15 * time.Minute
	eventsPath             = "/api/v1/namespaces/kube-system/events"
)

// quotaGate holds writes back while etcd is close to its quota.
type quotaGate struct {
	request  Request
	guard    *quota.Guard
	client   *metaclient.Client
	gatherer *evidence.Gatherer
	clock    clock.Clock
	status   *reporter
	// unguardedUntil is when to look for etcd's size again.
	unguardedUntil time.Time
}

// reserve waits until etcd has space for another copy of an object.
func (g *quotaGate) reserve(ctx context.Context, w *writer.Writer, object gcmonitor.Object) (written func(), err error) {
	if w.DryRun || g.guard.Roomy() || g.clock.Now().Before(g.unguardedUntil) {
		return func() {}, nil
	}
	probes := quota.Probes{
		DatabaseBytes: g.gatherer.DatabaseBytes,
		ObjectBytes: func(ctx context.Context) (int64, error) {
			size, err := w.Size(ctx, object)
			if class := apierror.Classify(err); class == apierror.Refused || class == apierror.Unreadable {
				return 0, nil // It cannot be written either.
			}
			return size, err
		},
		AwaitCompaction: func(ctx context.Context, why string) error {
			patience := g.announceCompaction(ctx, why)
			return g.awaitCompaction(ctx, w.Resource, patience)
		},
		Queued: g.showWait,
	}
	err = g.status.retry(ctx, "watching etcd's size", ReasonRequestFailed, func() (err error) {
		written, err = g.guard.Reserve(ctx, probes)
		if errors.Is(err, quota.ErrNoSpace) {
			return failf(ReasonEtcdFull, "%s", err)
		}
		if errors.Is(err, quota.ErrNoSize) {
			written = func() {}
			return g.goOnWithoutSize()
		}
		return err
	})
	return written, err
}

func (g *quotaGate) showWait(why string) {
	g.status.showWait(ReasonWaitingForCompaction, "waiting for etcd to be compacted: "+why)
}

// announceCompaction puts the wait into the status, and returns how long it may last if no compaction shows.
func (g *quotaGate) announceCompaction(ctx context.Context, why string) (patience time.Duration) {
	patience = unseenCompactionPeriod
	interval, known := g.gatherer.CompactionInterval(ctx)
	switch {
	case interval > 0:
		why = fmt.Sprintf("%s. The API servers compact every %s", why, interval)
		patience = 3 * interval // A compaction drops only the history up to the one before it.
	case known:
		why += ". No API server compacts it (--etcd-compaction-interval=0), so etcd must compact itself"
	}
	g.showWait(why)
	return patience
}

// goOnWithoutSize is for a store that is not etcd, or servers whose metrics the user has agreed to do without.
func (g *quotaGate) goOnWithoutSize() error {
	if g.guard.QuotaStated() {
		return fmt.Errorf("%w. Allow get on /metrics, or leave out --etcd-quota-bytes", quota.ErrNoSize)
	}
	g.status.warn("etcd's size is not watched, since " + quota.ErrNoSize.Error())
	g.unguardedUntil = g.clock.Now().Add(time.Minute)
	return nil
}

// awaitCompaction returns once the present revision has been compacted. It also asks about Events, which have no watch
// cache: a cache goes on answering for old revisions when etcd compacts by itself.
func (g *quotaGate) awaitCompaction(ctx context.Context, resource catalog.Resource, patience time.Duration) error {
	path := catalog.Path(resource.GVR, resource.Scopes(g.request.Namespaces)[0])
	before, err := g.client.List(ctx, path, 1, "")
	if err != nil {
		return err
	}
	events, eventsErr := g.client.List(ctx, eventsPath, 1, "")
	now, err := g.client.List(ctx, path, 1, "")
	if err != nil {
		return err
	}
	// Events can have an etcd of their own, whose revision would hardly fall between the other two.
	eventsInSameEtcd := eventsErr == nil &&
		!metaclient.Later(before.ResourceVersion, events.ResourceVersion) &&
		!metaclient.Later(events.ResourceVersion, now.ResourceVersion)
	paths := []string{path}
	if eventsInSameEtcd {
		paths = append(paths, eventsPath)
	}
	began := g.clock.Now()
	if err := poll.Sleep(ctx, g.clock, compactionPollInterval); err != nil {
		return err
	}
	return poll.Until(ctx, g.clock, compactionPollInterval, func() (bool, error) {
		for _, path := range paths {
			compacted, err := g.client.Compacted(ctx, path, now.ResourceVersion)
			if compacted || err != nil {
				return compacted, err
			}
		}
		// Events are sure to show a compaction, so with them the wait has no limit.
		return !eventsInSameEtcd && g.clock.Since(began) >= patience, nil
	})
}
