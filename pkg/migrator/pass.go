package migrator

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const (
	maxRetrying = 256 // Bounds the objects that wait for a retry.
	sizeSamples = 50
)

// reserveFunc waits until etcd has space for an object. Call written after the write.
type reserveFunc func(context.Context, *writer.Writer, gcmonitor.Object) (written func(), err error)

// pass writes the objects of one list.
type pass struct {
	writer      *writer.Writer
	retrier     *writer.Retrier
	list        *windows
	tracker     *tracker
	watermark   string
	current     func(key, resourceVersion string) bool // Whether etcd holds an object in the target form.
	sampled     string                                 // The key of the object that areCurrent rewrote, if any.
	maxInFlight int
	inFlight    context.Context
	reserve     reserveFunc
	probed      probeResults
	onOutcome   func(schema.GroupResource, Outcome)
	onFinding   func(schema.GroupResource, string)
	status      *reporter
}

// writeAll writes every object, and then once more those that failed.
func (p *pass) writeAll(ctx context.Context) error {
	var throughput pacing.Throughput
	report := func() { p.status.update(func(s *Status) { p.describe(s, &throughput) }) }
	report()
	defer report()
	stopReporting := p.status.every(ctx, report)
	defer stopReporting()
	stopWatching := every(ctx, p.writer.Clock, writer.MutatorsMaxAge, p.writer.CheckMutators)
	defer stopWatching()

	if err := p.writeWindows(ctx, false); err != nil {
		return err
	}
	return p.writeEach(ctx, slices.Values(p.tracker.reopen()), true)
}

// writeWindows writes the window that the tracker has, and each that follows. With last, a failed object gets no second round.
func (p *pass) writeWindows(ctx context.Context, last bool) error {
	first := 0
	for {
		p.writer.WarnOfOldVersions(p.list.Objects)
		if err := p.writer.Sample(ctx, p.toWrite(p.list.Objects)); err != nil {
			return err
		}
		if err := p.writeEach(ctx, between(first, len(p.tracker.objects)), last); err != nil {
			return err
		}
		if p.list.Next == nil {
			return nil
		}
		if err := p.list.next(ctx); err != nil {
			return err
		}
		first = p.tracker.advance(p.list.Snapshot, p.list.unlisted == nil)
	}
}

// between yields the numbers from first up to, but without, end.
func between(first, end int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := first; i < end; i++ {
			if !yield(i) {
				return
			}
		}
	}
}

// toWrite leaves out the objects that are known to need no request.
func (p *pass) toWrite(objects []gcmonitor.Object) []gcmonitor.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(object gcmonitor.Object) bool {
		return p.knownOutcome(object) != writer.Pending && !p.writer.NeedsRelabel(object)
	})
}

// recheck writes objects that a checkpoint calls finished, and starts over if any of them needed it. It works on a copy of the pass.
func (p pass) recheck(ctx context.Context, finished *windows) error {
	if err := finished.next(ctx); err != nil {
		return err
	}
	p.status.set(ReasonRewriting, "checking that the objects which were finished earlier are still migrated")
	p.list = finished
	p.onOutcome = func(schema.GroupResource, Outcome) {}
	p.tracker = newTracker(checkpoint{}, finished.Snapshot, finished.unlisted == nil)
	p.probed = nil // An earlier write of this run is no sign of a restore.
	if err := p.writeWindows(ctx, true); err != nil {
		return err
	}
	if counts := p.tracker.counts; finished.unlisted != nil || counts.Rewritten+counts.Failed > 0 {
		p.status.update(func(s *Status) {
			s.Counts.Pruned += counts.Pruned
			s.Findings = slices.Concat(p.tracker.findings, s.Findings)
		})
		return startOver("objects that were finished earlier are no longer migrated, so etcd may have been restored from a backup")
	}
	return nil
}

// writeEach starts the writes in key order, so that the checkpoint follows closely.
func (p *pass) writeEach(ctx context.Context, indexes iter.Seq[int], last bool) error {
	group, ctx := errgroup.WithContext(ctx)
	// Objects that wait for a retry hold no place in flight, so the others go on past them.
	group.SetLimit(p.maxInFlight + maxRetrying)
	// Once all writes are under way, those that hang would keep the next window waiting. They are put off until the last round.
	var nextWindowWaits atomic.Bool
	var admitErr error
	for i := range indexes {
		object := p.tracker.objects[i]
		known := p.knownOutcome(object)
		if known != writer.Pending && !p.writer.NeedsRelabel(object) {
			p.record(i, writer.Result{Outcome: known, ResourceVersion: object.ResourceVersion()}, last)
			continue
		}
		written, err := p.admit(ctx, object)
		if err != nil {
			admitErr = err
			break
		}
		task := &writer.Task{Object: object, Known: known, Postponed: nextWindowWaits.Load}
		group.Go(func() error {
			defer written()
			return p.write(ctx, i, task, last)
		})
	}
	nextWindowWaits.Store(!last && p.list.Next != nil)
	writeErr := group.Wait()
	return whyWritingEnded(p.writer.Halted(), writeErr, admitErr)
}

// admit waits for space in etcd and for a place in flight. Call written after the write.
func (p *pass) admit(ctx context.Context, object gcmonitor.Object) (written func(), err error) {
	written, err = p.reserve(ctx, p.writer, object)
	if err != nil {
		return nil, err
	}
	if err := p.retrier.Admit(ctx); err != nil {
		written()
		return nil, err
	}
	return written, nil
}

// write gives an admitted object its outcome. An error stops the pass.
func (p *pass) write(ctx context.Context, i int, task *writer.Task, last bool) error {
	result, err := p.retrier.Write(ctx, p.inFlight, task)
	if err != nil {
		if apierror.Classify(err) == apierror.EtcdFull {
			return failf(ReasonEtcdFull, "stopped writing at %s: %s", task.Object.Key(), apierror.Message(err))
		}
		return err
	}
	if result.Outcome == writer.Rewritten {
		p.tracker.wrote(result.ResourceVersion, p.writer.Clock.Now())
	}
	p.record(i, result, last)
	return nil
}

// whyWritingEnded picks the cause among errors that set each other off: harm that was done, then a write's final
// failure, then whatever kept the next write from starting.
func whyWritingEnded(halted, writeErr, admitErr error) error {
	_, final := errors.AsType[*Error](writeErr)
	switch {
	case halted != nil:
		return failf(ReasonObjectsFailed, "%s", halted)
	case final || admitErr == nil:
		return writeErr
	default:
		return admitErr
	}
}

// areCurrent writes a sample before the pass begins. At least one of it must be seen to be current.
func (p *pass) areCurrent(ctx context.Context, keys []string) (seen bool) {
	for _, key := range keys {
		object, toDo := p.toDo(key)
		if !toDo {
			continue
		}
		result, err := p.writer.Try(ctx, &writer.Task{Object: object})
		if result.Outcome == writer.Rewritten {
			p.probed[key] = result
			p.sampled = key
		}
		if err != nil || result.Outcome == writer.Rewritten || result.Outcome == writer.Failed {
			return false
		}
		seen = seen || result.Outcome == writer.Current
	}
	return seen
}

// toDo finds an object in the first window. One in a later window has only its name, so the writer reads it.
func (p *pass) toDo(key string) (gcmonitor.Object, bool) {
	i, found := search(p.list.Objects, key)
	if found {
		return p.list.Objects[i], true
	}
	name, _ := cache.ParseObjectName(key) // It was made from one.
	inLaterWindow := i == len(p.list.Objects) && p.list.Next != nil
	return gcmonitor.NewObject(&metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}), inLaterWindow
}

// knownOutcome returns the outcome of an object that is known to be in the new form, or else Pending.
func (p *pass) knownOutcome(object gcmonitor.Object) writer.Outcome {
	switch {
	case p.sampled != "" && p.sampled == object.Key():
		return writer.Current // record counts it as rewritten.
	case p.writer.Ordered() && metaclient.Later(object.ResourceVersion(), p.watermark):
		return writer.Superseded
	case p.current(object.Key(), object.ResourceVersion()):
		return writer.Current
	default:
		return writer.Pending
	}
}

func (p *pass) record(i int, result writer.Result, last bool) {
	result = p.creditProbe(p.tracker.objects[i].Key(), result)
	p.tracker.record(i, result)
	if p.writer.DryRun {
		return
	}
	resource := p.writer.Resource.GVR.GroupResource()
	failed := result.Outcome == writer.Failed
	if !failed {
		for _, note := range result.Notes {
			p.onFinding(resource, note.Reason)
		}
	}
	if last || !failed {
		p.onOutcome(resource, publicOutcome(result.Outcome))
	}
}

// creditProbe counts an object as rewritten if it is current only because a probe of this run wrote it.
func (p *pass) creditProbe(key string, result writer.Result) writer.Result {
	probed := p.probed[key]
	if probed.Outcome == writer.Pending || result.Outcome != writer.Current {
		return result
	}
	if key != p.sampled { // The sampled object was listed before its write, so the probe has the later resourceVersion.
		probed.ResourceVersion = result.ResourceVersion
	}
	return probed
}

func publicOutcome(outcome writer.Outcome) Outcome {
	return [...]Outcome{
		writer.Rewritten:  OutcomeRewritten,
		writer.Current:    OutcomeCurrent,
		writer.Superseded: OutcomeSuperseded,
		writer.Deleted:    OutcomeDeleted,
		writer.Failed:     OutcomeFailed,
	}[outcome]
}

func (p *pass) describe(s *Status, throughput *pacing.Throughput) {
	doneBefore := s.Counts.Done()
	p.tracker.describe(s)
	throughput.Note(p.writer.Clock.Now(), s.Counts.Done())
	s.Reason = ReasonRewriting
	s.Message = "rewriting " + p.writer.Resource.String()
	s.EstimatedCompletion = throughput.Estimate(s.Counts.Total)
	cause := p.retrier.Breaker.Outage()
	if cause == nil && s.Counts.Done() == doneBefore {
		cause = p.retrier.BusyObject()
	}
	if cause != nil {
		s.Reason, s.Message = ReasonOutage, "backing off: "+apierror.Message(cause)
	} else if p.writer.DryRun {
		s.Message = "dry-running " + p.writer.Resource.String()
	}
	s.PruningUnseen = p.writer.DryRun && p.writer.CRD != nil && p.writer.Pruning.Unseen.Load()
}

// estimateGrowth says how much etcd will grow. Where the server has no mean size to give, a dry run takes a sample.
func (p *pass) estimateGrowth(ctx context.Context, meanSize int64) {
	var toWrite, sampledBytes, sampled int64
	for i, object := range p.tracker.objects {
		if p.knownOutcome(object) == writer.Pending {
			toWrite++
		}
		if meanSize == 0 && p.writer.DryRun && i%(1+len(p.tracker.objects)/sizeSamples) == 0 {
			if size, err := p.writer.Size(ctx, object); err == nil {
				sampledBytes += size
				sampled++
			}
		}
	}
	toWrite += p.list.Remaining * toWrite / int64(max(len(p.tracker.objects), 1))
	p.status.update(func(s *Status) { s.ExpectedGrowthBytes = toWrite * cmp.Or(meanSize, sampledBytes/max(sampled, 1)) })
}
