package migrator

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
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
	currentInEtcd func(context.Context, target, evidence.AreCurrent) (evidence.CurrentSet, error)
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
	defer r.queue.releaseSlot()

	list, earlier, err := r.listFirst(ctx, t)
	if err != nil {
		return passResult{}, err
	}
	list.warnOfMissingNamespaces(ctx, r.client)
	base := r.resume.base(t, list.Snapshot)
	earlier.unwritten.sort()
	base.History.Unwritten = earlier.unwritten.sum()

	writing, inFlight, stop := r.whileCRDStays(ctx, t)
	defer stop()
	pass := r.newPass(inFlight, r.newWriter(ctx, t), list, base)
	err = r.runPass(writing, t, pass, earlier)
	if wentBack, ok := errors.AsType[writer.WentBackError](err); ok {
		err = r.restored(ctx, pass.writer, wentBack.Object)
	} else if moved, ok := errors.AsType[startOver](context.Cause(writing)); ok {
		err = moved
	}
	return passResult{
		fingerprint: base.Servers,
		endedAt:     r.options.Clock.Now(),
		unlisted:    list.unlisted,
		watermark:   base.Watermark,
		tracker:     pass.tracker,
		writer:      pass.writer,
	}, err
}

func (r rewriter) newPass(inFlight context.Context, w *writer.Writer, list *windows, base checkpoint) *pass {
	return &pass{
		writer: w,
		retrier: &writer.Retrier{
			Writer:    w,
			Breaker:   pacing.NewBreaker(r.options.Clock),
			Timeout:   r.options.RetryTimeout,
			Throttled: r.options.Observer.Throttled,
		},
		list:        list,
		tracker:     newTracker(base, list.Snapshot, list.unlisted == nil),
		watermark:   base.Watermark,
		maxInFlight: r.options.MaxInFlight,
		inFlight:    inFlight,
		reserve:     r.reserve,
		probed:      r.probed,
		onOutcome:   r.options.Observer.Object,
		onFinding:   r.options.Observer.Finding,
		status:      r.status,
	}
}

// runPass finds the objects that need no write, checks earlier work that is in doubt, and writes the rest.
func (r rewriter) runPass(ctx context.Context, t target, pass *pass, earlier *earlierWork) error {
	inDoubt := earlier.inDoubt()
	pass.tracker.unwritten = earlier.unwritten
	current, err := r.currentInEtcd(ctx, t, pass.areCurrent)
	if err != nil {
		return err
	}
	pass.current = current.Has
	if inDoubt && !pass.writer.DryRun {
		if err := pass.recheck(ctx, r.windows(t, earlier.saved.finishedUnwritten)); err != nil {
			return err
		}
	}
	pass.estimateGrowth(ctx, t.servers.ObjectBytes())
	return pass.writeAll(ctx)
}

// listFirst lists the first window of what is left to do. The list passes all finished objects on its way, and the
// checkpoint is discarded unless they show it to be from this cluster.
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
	stopPolling := every(writing, r.options.Clock, pollInterval, func(ctx context.Context) {
		reply, err := r.client.Do(ctx, metaclient.Request{Path: t.crdPath(), Accept: metaclient.AcceptMetadata})
		if err != nil {
			return // The writes report an outage, and the confirm step insists on an answer.
		}
		now, err := reply.Metadata()
		if err == nil && crdChanged(&t.crd.Metadata, now) {
			stopWriting(startOver(targetMoved))
			abandon()
		}
	})
	return writing, inFlight, func() {
		stopPolling()
		stopWriting(nil)
		abandon()
	}
}

// crdChanged counts the annotation too, so that taking it away stops the pruning.
func crdChanged(before, now *metav1.ObjectMeta) bool {
	return now.UID != before.UID || now.Generation != before.Generation ||
		now.Annotations[crdmodel.PruningAnnotation] != before.Annotations[crdmodel.PruningAnnotation]
}
