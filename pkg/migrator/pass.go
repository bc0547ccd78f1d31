package migrator

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/engine/admission"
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
	current     map[string]int64 // By key, the revision that etcd holds in the target form.
	sampled     string           // The key of the object that areCurrent rewrote, if any.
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
	defer p.status.every(ctx, report)()
	defer background(ctx, p.watchMutators)()

	if err := p.writeWindows(ctx, false); err != nil {
		return err
	}
	return p.writeEach(ctx, slices.Values(p.tracker.reopen()), true)
}

func (p *pass) watchMutators(ctx context.Context) {
	for poll.Sleep(ctx, p.writer.Clock, admission.MaxAge) == nil {
		p.writer.CheckMutators(ctx)
	}
}

// writeWindows writes the window that the tracker has, and each that follows.
func (p *pass) writeWindows(ctx context.Context, last bool) error {
	for first := 0; ; first = p.tracker.advance(p.list.Snapshot, p.list.unlisted == nil) {
		p.writer.WarnOfOldVersions(p.list.Objects)
		if err := p.writer.Sample(ctx, p.toWrite(p.list.Objects)); err != nil {
			return err
		}
		indexes := func(yield func(int) bool) {
			for i := first; i < len(p.tracker.objects) && yield(i); i++ {
			}
		}
		if err := p.writeEach(ctx, indexes, last); err != nil || p.list.Next == nil {
			return err
		}
		if err := p.list.next(ctx); err != nil {
			return err
		}
	}
}

// toWrite leaves out the objects that are known to need no request.
func (p *pass) toWrite(objects []gcmonitor.Object) []gcmonitor.Object {
	return slices.DeleteFunc(slices.Clone(objects), func(object gcmonitor.Object) bool {
		return p.knownOutcome(object) != writer.Pending && !p.writer.NeedsRelabel(object)
	})
}

// recheck writes objects that a checkpoint calls finished. It starts over unless none of them needed it.
func (p pass) recheck(ctx context.Context, finished *windows) error {
	if err := finished.next(ctx); err != nil {
		return err
	}
	p.status.set(ReasonRewriting, "checking that the finished objects still are")
	p.list, p.onOutcome = finished, func(schema.GroupResource, Outcome) {}
	p.tracker = newTracker(checkpoint{}, finished.Snapshot, finished.unlisted == nil)
	p.probed = nil // An earlier write of this run is no sign of a restore.
	if err := p.writeWindows(ctx, true); err != nil {
		return err
	}
	if counts := p.tracker.counts; finished.unlisted != nil || counts.Rewritten+counts.Failed > 0 {
		p.status.update(func(s *Status) {
			s.Counts.Pruned, s.Findings = s.Counts.Pruned+counts.Pruned, slices.Concat(p.tracker.findings, s.Findings)
		})
		return startOver("objects that the checkpoint calls finished are not, so etcd may have been restored from a backup")
	}
	return nil
}

// writeEach starts the writes in key order, so that the checkpoint follows closely.
func (p *pass) writeEach(ctx context.Context, indexes iter.Seq[int], last bool) error {
	group, ctx := errgroup.WithContext(ctx)
	// Objects that wait for a retry hold no place in flight, so the others go on past them.
	group.SetLimit(p.maxInFlight + maxRetrying)
	// Once all are under way, those that hang would keep the next window waiting. They get their time in the last round.
	var nextWindowWaits atomic.Bool
	var err error
	for i := range indexes {
		object := p.tracker.objects[i]
		known := p.knownOutcome(object)
		if known != writer.Pending && !p.writer.NeedsRelabel(object) {
			p.record(i, writer.Result{Outcome: known, ResourceVersion: object.ResourceVersion()}, last)
			continue
		}
		var written func()
		if written, err = p.reserve(ctx, p.writer, object); err != nil {
			break
		}
		if err = p.retrier.Admit(ctx); err != nil {
			written()
			break
		}
		task := &writer.Task{Object: object, Known: known, Postponed: nextWindowWaits.Load}
		group.Go(func() error {
			defer written()
			result, err := p.retrier.Write(ctx, p.inFlight, task)
			if err == nil {
				if result.Outcome == writer.Rewritten {
					p.tracker.wrote(result.ResourceVersion, p.writer.Clock.Now())
				}
				p.record(i, result, last)
			} else if apierror.Classify(err) == apierror.EtcdFull {
				return failf(ReasonEtcdFull, "stopped writing at %s: %s", task.Object.Key(), apierror.Message(err))
			}
			return err
		})
	}
	nextWindowWaits.Store(!last && p.list.Next != nil)
	groupErr := group.Wait()
	if halted := p.writer.Halted(); halted != nil {
		return failf(ReasonObjectsFailed, "%s", halted)
	}
	if _, failed := errors.AsType[*Error](groupErr); failed || err == nil {
		return groupErr
	}
	return err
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
			p.probed[key], p.sampled = result, key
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
	return gcmonitor.NewObject(&metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}), i == len(p.list.Objects) && p.list.Next != nil
}

// knownOutcome returns the outcome of an object that is known to be in the new form, or else Pending.
func (p *pass) knownOutcome(object gcmonitor.Object) writer.Outcome {
	switch revision, inEtcd := p.current[object.Key()]; {
	case p.sampled != "" && p.sampled == object.Key():
		return writer.Current // record counts it as rewritten.
	case p.writer.Ordered() && writer.Later(object.ResourceVersion(), p.watermark):
		return writer.Superseded
	case inEtcd && strconv.FormatInt(revision, 10) == object.ResourceVersion():
		return writer.Current
	default:
		return writer.Pending
	}
}

func (p *pass) record(i int, result writer.Result, last bool) {
	if key := p.tracker.objects[i].Key(); p.probed[key].Outcome != writer.Pending && result.Outcome == writer.Current {
		seenAt := result.ResourceVersion
		if result = p.probed[key]; key != p.sampled {
			result.ResourceVersion = seenAt
		}
	}
	p.tracker.record(i, result)
	if !p.writer.DryRun && result.Outcome != writer.Failed {
		for _, note := range result.Notes {
			p.onFinding(p.writer.Resource.GVR.GroupResource(), note.Reason)
		}
	}
	if !p.writer.DryRun && (last || result.Outcome != writer.Failed) {
		p.onOutcome(p.writer.Resource.GVR.GroupResource(), [...]Outcome{
			writer.Rewritten: OutcomeRewritten, writer.Current: OutcomeCurrent, writer.Superseded: OutcomeSuperseded, writer.Deleted: OutcomeDeleted, writer.Failed: OutcomeFailed,
		}[result.Outcome])
	}
}

func (p *pass) describe(s *Status, throughput *pacing.Throughput) {
	p.tracker.describe(s)
	throughput.Note(p.writer.Clock.Now(), s.Counts.Done())
	s.Reason, s.Message, s.EstimatedCompletion = ReasonRewriting, "rewriting "+p.writer.Resource.String(), throughput.Estimate(s.Counts.Total)
	if cause := p.retrier.Breaker.Outage(); cause != nil {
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
				sampledBytes, sampled = sampledBytes+size, sampled+1
			}
		}
	}
	toWrite += p.list.Remaining * toWrite / int64(max(len(p.tracker.objects), 1))
	p.status.update(func(s *Status) { s.ExpectedGrowthBytes = toWrite * cmp.Or(meanSize, sampledBytes/max(sampled, 1)) })
}
