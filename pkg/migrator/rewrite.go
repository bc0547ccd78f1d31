package migrator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/evidence"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// rewriter lists the objects, and sets up a pass over them.
type rewriter struct {
	options       Options
	inFlight      context.Context
	namespaces    []string
	monitors      *gcmonitor.Monitors
	newWriter     func(context.Context, target) *writer.Writer
	currentInEtcd func(context.Context, target, evidence.AreCurrent) (map[string]int64, error)
	reserve       reserveFunc
	probed        probeResults
	queue         *queue
	resume        *resumePoint
	status        *reporter
}

// passResult is what a pass over the objects leaves to be confirmed.
type passResult struct {
	fingerprint string // The API servers' when the work began.
	endedAt     time.Time
	unlisted    *Error // Set if some objects could not be listed.
}

func (r rewriter) rewrite(ctx context.Context, t target) (passResult, error) {
	watermark := r.resume.check(t)
	if err := r.queue.acquireSlot(ctx, r.status); err != nil {
		return passResult{}, err
	}
	defer r.queue.slots.Release(1)

	snapshot, unlisted, err := r.list(ctx, t, watermark)
	if err != nil {
		return passResult{}, err
	}
	base, o := r.resume.base(t, snapshot.ResourceVersion), r.options
	w := r.newWriter(ctx, t)
	p := &pass{
		writer: w, retrier: &writer.Retrier{Writer: w, Breaker: pacing.NewBreaker(o.Clock), Timeout: o.RetryTimeout, Throttled: o.Observer.Throttled},
		tracker: newTracker(base, snapshot.Objects, unlisted == nil), watermark: base.Watermark, maxInFlight: o.MaxInFlight,
		inFlight: r.inFlight, reserve: r.reserve, probed: r.probed, onOutcome: o.Observer.Object, status: r.status,
	}
	if p.current, err = r.currentInEtcd(ctx, t, p.areCurrent); err == nil {
		w.WarnOfOldVersions(p.tracker.objects)
		p.estimateGrowth(ctx, t.servers.ObjectBytes())
		err = p.writeAll(ctx)
	}
	return passResult{fingerprint: base.Servers, endedAt: o.Clock.Now(), unlisted: unlisted}, err
}

// list gets the metadata of every object. If some could not be listed, the
// snapshot has the rest, and unlisted is the failure that the migration ends in.
func (r rewriter) list(ctx context.Context, t target, notOlderThan string) (snapshot gcmonitor.Snapshot, unlisted *Error, err error) {
	monitor, release := r.monitors.Acquire(ctx, gcmonitor.Query{Resource: t.resource.GVR, Namespaces: r.namespaces, NotOlderThan: notOlderThan})
	defer release()
	r.status.set(ReasonListing, "listing "+t.resource.String())
	defer r.status.every(ctx, func() { r.status.set(describeMonitor(t, monitor.State())) })()

	snapshot, err = monitor.Wait(ctx)
	failure, failed := errors.AsType[*gcmonitor.SyncError](err)
	switch {
	case !failed:
		return snapshot, nil, err
	case failure.Phase == gcmonitor.Missing:
		return snapshot, failf(ReasonResourceNotFound, "%s", failure), nil
	default:
		return snapshot, failf(failureReason(apierror.Classify(failure.Cause), ReasonMonitorNotSynced), "%s", failure), nil
	}
}

func describeMonitor(t target, state gcmonitor.State) (Reason, string) {
	switch {
	case state.Phase == gcmonitor.Missing:
		return ReasonWaitingForResource, fmt.Sprintf("listing %s: %s", t.resource, apierror.Message(state.Cause))
	case state.Cause != nil:
		return ReasonOutage, fmt.Sprintf("listing %s: %s", t.resource, apierror.Message(state.Cause))
	default:
		return ReasonListing, fmt.Sprintf("listing %s: %d so far", t.resource, state.Listed)
	}
}
