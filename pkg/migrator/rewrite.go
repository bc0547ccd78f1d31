package migrator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/evidence"
	"github.com/svm-controller/svm-controller/internal/metaclient"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// rewriter lists the objects, and sets up a pass over them.
type rewriter struct {
	options       Options
	inFlight      context.Context
	namespaces    []string
	monitors      *gcmonitor.Monitors
	client        *metaclient.Client
	newWriter     func(context.Context, target) *writer.Writer
	restored      func(context.Context, *writer.Writer, gcmonitor.Object) error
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
	watermark   string
	tracker     *tracker
	writer      *writer.Writer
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
	r.warnOfMissingNamespaces(ctx, snapshot.Objects)
	base, o := r.resume.base(t, snapshot), r.options
	doubted, sum := base.inDoubt(snapshot.Objects)
	base.History.Unwritten = sum

	writing, inFlight, stop := r.whileCRDStays(ctx, t)
	defer stop()
	w := r.newWriter(ctx, t)
	p := &pass{
		writer: w, retrier: &writer.Retrier{Writer: w, Breaker: pacing.NewBreaker(o.Clock), Timeout: o.RetryTimeout, Throttled: o.Observer.Throttled},
		tracker: newTracker(base, snapshot.Objects, unlisted == nil), watermark: base.Watermark, maxInFlight: o.MaxInFlight,
		inFlight: inFlight, reserve: r.reserve, probed: r.probed, onOutcome: o.Observer.Object, status: r.status,
	}
	if p.current, err = r.currentInEtcd(writing, t, p.areCurrent); err == nil && len(doubted) > 0 && !w.DryRun {
		err = p.recheck(writing, doubted)
	}
	if err == nil {
		w.WarnOfOldVersions(p.tracker.objects)
		p.estimateGrowth(writing, t.servers.ObjectBytes())
		err = p.writeAll(writing)
	}
	if wentBack, ok := errors.AsType[writer.WentBackError](err); ok {
		err = r.restored(ctx, w, wentBack.Object)
	} else if moved, ok := errors.AsType[startOver](context.Cause(writing)); ok {
		err = moved
	}
	return passResult{base.Servers, o.Clock.Now(), unlisted, base.Watermark, p.tracker, w}, err
}

// whileCRDStays returns contexts, for the pass and for its writes in flight, that end soon after
// the CRD changes. Under its new schemas a write could drop a field that was not saved.
func (r rewriter) whileCRDStays(ctx context.Context, t target) (writing, inFlight context.Context, stop func()) {
	if t.crd == nil {
		return ctx, r.inFlight, func() {}
	}
	writing, stopWriting := context.WithCancelCause(ctx)
	inFlight, abandon := context.WithCancel(r.inFlight)
	stopPolling := background(writing, func(ctx context.Context) {
		for pacing.Sleep(ctx, r.options.Clock, pollInterval) == nil {
			reply, err := r.client.Do(ctx, metaclient.Request{Path: t.crdPath(), Accept: metaclient.AcceptMetadata})
			if err != nil {
				continue // The writes show an outage, and the check at the end needs an answer.
			}
			if now, err := reply.Metadata(); err == nil && (now.UID != t.crd.Metadata.UID || now.Generation != t.crd.Metadata.Generation) {
				stopWriting(startOver(targetMoved))
				abandon()
			}
		}
	})
	return writing, inFlight, func() { stopPolling(); stopWriting(nil); abandon() }
}

// warnOfMissingNamespaces keeps a misspelt namespace from passing for one that needed nothing.
func (r rewriter) warnOfMissingNamespaces(ctx context.Context, objects []gcmonitor.Object) {
	var missing, empty []string
	for _, namespace := range r.namespaces {
		if i, _ := search(objects, namespace+"/"); i < len(objects) && objects[i].NamespacedName().Namespace == namespace {
			continue
		}
		_, err := r.client.Do(ctx, metaclient.Request{Path: "/api/v1/namespaces/" + namespace, Accept: metaclient.AcceptMetadata})
		if apierror.IsGone(err, "namespaces", namespace) {
			missing = append(missing, namespace)
		} else if err != nil {
			empty = append(empty, namespace)
		}
	}
	if len(missing) > 0 {
		r.status.warn("these namespaces do not exist: " + safetext.List(missing, len(missing), 8))
	}
	if len(empty) > 0 {
		r.status.warn("these namespaces have no objects, and may not exist: " + safetext.List(empty, len(empty), 8))
	}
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
	case apierror.IsLostVersion(failure.Cause):
		return snapshot, failf(ReasonMonitorNotSynced, "objects are stored in a version that %s: %s", t.lostVersionRemedy(), failure), nil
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
