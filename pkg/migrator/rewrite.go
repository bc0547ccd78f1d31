package migrator

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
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
	r.resume.check(t)
	if err := r.queue.acquireSlot(ctx, r.status); err != nil {
		return passResult{}, err
	}
	defer r.queue.slots.Release(1)

	list, earlier, err := r.listFirst(ctx, t)
	if err != nil {
		return passResult{}, err
	}
	list.warnOfMissingNamespaces(ctx, r.client)
	base, o, inDoubt := r.resume.base(t, list.Snapshot), r.options, earlier.inDoubt()
	base.History.Unwritten = earlier.unwritten.sum()

	writing, inFlight, stop := r.whileCRDStays(ctx, t)
	defer stop()
	w := r.newWriter(ctx, t)
	p := &pass{
		writer: w, retrier: &writer.Retrier{Writer: w, Breaker: pacing.NewBreaker(o.Clock), Timeout: o.RetryTimeout, Throttled: o.Observer.Throttled},
		list: list, tracker: newTracker(base, list.Snapshot, list.unlisted == nil), watermark: base.Watermark, maxInFlight: o.MaxInFlight,
		inFlight: inFlight, reserve: r.reserve, probed: r.probed, onOutcome: o.Observer.Object, onFinding: o.Observer.Finding, status: r.status,
	}
	p.tracker.unwritten = earlier.unwritten
	if p.current, err = r.currentInEtcd(writing, t, p.areCurrent); err == nil && inDoubt && !w.DryRun {
		err = p.recheck(writing, r.windows(t, earlier.saved.finishedUnwritten))
	}
	if err == nil {
		p.estimateGrowth(writing, t.servers.ObjectBytes())
		err = p.writeAll(writing)
	}
	if wentBack, ok := errors.AsType[writer.WentBackError](err); ok {
		err = r.restored(ctx, w, wentBack.Object)
	} else if moved, ok := errors.AsType[startOver](context.Cause(writing)); ok {
		err = moved
	}
	return passResult{base.Servers, o.Clock.Now(), list.unlisted, base.Watermark, p.tracker, w}, err
}

// listFirst lists the first window of what is left to do. On its way it passes all finished objects, which must bear the checkpoint out.
func (r rewriter) listFirst(ctx context.Context, t target) (*windows, *earlierWork, error) {
	if saved := r.resume.saved; saved != nil {
		earlier := &earlierWork{saved: saved}
		list := r.windows(t, earlier.leavesToDo)
		if list.query.Limit > 0 {
			list.query.Limit += len(saved.Retry)
		}
		if err := list.next(ctx); err != nil {
			return nil, nil, err
		}
		why := saved.whyForeign(t, list.ResourceVersion, earlier.recognised)
		if why == "" {
			list.query.Filter = func(object gcmonitor.Object) bool { return !saved.covers(object.Key()) }
			return list, earlier, nil
		}
		r.resume.discard(why)
	}
	list := r.windows(t, nil)
	return list, &earlierWork{}, list.next(ctx)
}

func (r rewriter) windows(t target, filter func(gcmonitor.Object) bool) *windows {
	query := gcmonitor.Query{Resource: t.resource.GVR, Namespaces: r.namespaces, Filter: filter, PreferEtcd: !aggregated(t.resource, t.crd)}
	if t.crd != nil || t.resource.StorageVersionHash != "" { // Any other API may list in any order.
		query.Limit = r.options.ListWindow
	}
	return &windows{target: t, query: query, monitors: r.monitors, status: r.status}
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
		for poll.Sleep(ctx, r.options.Clock, pollInterval) == nil {
			reply, err := r.client.Do(ctx, metaclient.Request{Path: t.crdPath(), Accept: metaclient.AcceptMetadata})
			if err != nil {
				continue // The writes show an outage, and the check at the end needs an answer.
			}
			if now, err := reply.Metadata(); err == nil && crdChanged(&t.crd.Metadata, now) {
				stopWriting(startOver(targetMoved))
				abandon()
			}
		}
	})
	return writing, inFlight, func() { stopPolling(); stopWriting(nil); abandon() }
}

// crdChanged counts the annotation too, so that taking it away stops the pruning.
func crdChanged(before, now *metav1.ObjectMeta) bool {
	return now.UID != before.UID || now.Generation != before.Generation ||
		now.Annotations[crdmodel.PruningAnnotation] != before.Annotations[crdmodel.PruningAnnotation]
}
