package migrator

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// maxRetrying bounds the objects that wait for a retry.
const maxRetrying = 256

// work is what a pass over the objects leaves to be confirmed.
type work struct {
	// servers marks the keys under which the work began.
	servers string
	endedAt time.Time
	// gap is set if some objects could not be listed.
	gap *Error
}

// pass writes the objects of one snapshot.
type pass struct {
	*run
	writer    *writer
	ledger    *ledger
	watermark string
	// storedCurrent, if etcd can be read, tells which objects need no write.
	storedCurrent func(key, resourceVersion string) bool
	retries       *retries
}

func (r *run) rewrite(ctx context.Context, t target) (work, error) {
	r.dropVoidCheckpoint(t)
	if err := r.takeSlot(ctx); err != nil {
		return work{}, err
	}
	defer r.slots.Release(1)

	snapshot, gap, err := r.list(ctx, t)
	if err != nil {
		return work{}, err
	}
	base := r.base(t, snapshot)
	p := &pass{
		run: r, writer: r.newWriter(ctx, t), ledger: newLedger(base, snapshot.Objects, gap == nil),
		watermark: base.Watermark, retries: newRetries(r.options),
	}
	err = r.persist(ctx, "reading etcd", ReasonRequestFailed, func() (err error) {
		p.storedCurrent, err = r.prover.Current(ctx, r.subject(t), t.servers)
		return err
	})
	if err == nil {
		p.forecast(ctx)
		err = p.writeAll(ctx)
	}
	return work{servers: base.Servers, endedAt: r.options.Clock.Now(), gap: gap}, err
}

// writeAll writes every object, and then once more those that failed.
func (p *pass) writeAll(ctx context.Context) error {
	report := p.progressReport()
	report()
	defer report()
	defer p.reportEvery(ctx, report)()

	everything := func(yield func(int) bool) {
		for i := 0; i < len(p.ledger.objects) && yield(i); i++ {
		}
	}
	if err := p.writeEach(ctx, everything, false); err != nil {
		return err
	}
	return p.writeEach(ctx, slices.Values(p.ledger.reopen()), true)
}

// writeEach starts the writes in key order, so that the checkpoint follows closely.
func (p *pass) writeEach(ctx context.Context, indexes iter.Seq[int], last bool) error {
	group, ctx := errgroup.WithContext(ctx)
	// Objects that wait for a retry hold no place in flight, so the others go on past them.
	group.SetLimit(p.options.MaxInFlight + maxRetrying)
	var err error
	for i := range indexes {
		next := &job{object: p.ledger.objects[i]}
		if next.known = p.knownOutcome(next.object); next.known != "" && !p.writer.needsRelabel(next.object) {
			p.record(i, result{outcome: next.known}, last)
			continue
		}
		var written func()
		if written, err = p.reserveRoom(ctx, next.object); err != nil {
			break
		}
		if err = p.admit(ctx); err != nil {
			written()
			break
		}
		group.Go(func() error {
			defer written()
			outcome, err := p.persevere(ctx, next)
			if err == nil {
				p.record(i, outcome, last)
			}
			return err
		})
	}
	groupErr := group.Wait()
	if _, failed := errors.AsType[*Error](groupErr); failed || err == nil {
		return groupErr
	}
	return err
}

// knownOutcome returns the outcome of an object that is known to be in the new form, or "".
func (p *pass) knownOutcome(object gcmonitor.Object) Outcome {
	t := p.writer.target
	// An aggregated API with no stored form of its own need not order its resourceVersions.
	ordered := t.crd != nil || t.resource.StorageVersionHash != ""
	switch {
	case ordered && after(object.ResourceVersion(), p.watermark):
		return OutcomeSuperseded
	case p.storedCurrent != nil && object.ResourceVersion() != "" && p.storedCurrent(object.Key(), object.ResourceVersion()):
		return OutcomeCurrent
	default:
		return ""
	}
}

func (p *pass) record(i int, outcome result, last bool) {
	outcome = p.probed.credit(p.ledger.objects[i].Key(), outcome)
	p.ledger.record(i, outcome)
	if !p.request.DryRun && (last || outcome.outcome != OutcomeFailed) {
		p.options.Observer.Object(p.writer.target.resource.GVR.GroupResource(), outcome.outcome)
	}
}

// admit waits for a place in flight, which persevere gives back.
func (p *pass) admit(ctx context.Context) error {
	if err := p.retries.breaker.Wait(ctx); err != nil {
		return err
	}
	return p.lane.Acquire(ctx)
}

// progressReport returns a function that publishes the pass's progress.
func (p *pass) progressReport() func() {
	verb := "rewriting "
	if p.request.DryRun {
		verb = "dry-running "
	}
	var speed pacing.Speedometer
	return func() {
		p.status.update(func(s *Status) {
			p.ledger.describe(s)
			s.Reason, s.Message = ReasonRewriting, verb+p.writer.target.resource.String()
			speed.Note(p.options.Clock.Now(), s.Counts.Done())
			s.EstimatedCompletion = speed.Estimate(s.Counts.Total)
			if cause := p.retries.breaker.Outage(); cause != nil {
				s.Reason, s.Message = ReasonOutage, "backing off: "+apierror.Message(cause)
			}
		})
	}
}
