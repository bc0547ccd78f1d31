package migration

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

const (
	// A change waits this long to be stored, so a short migration stores only its result.
	progressDelay = time.Second
	// Urgent changes skip that wait, but keep this distance.
	urgentGap = 200 * time.Millisecond
	// From this many objects, the first checkpoint is worth a write of its own:
	// without it, a crash would cost all the work so far.
	worthCheckpoint = 200
	// Smaller migrations share this many progress writes a second, or hundreds of them would
	// load the API server more with their statuses than with their objects.
	smallRunWriteRate  = 5
	smallRunWriteBurst = 20
)

var errEnded = errors.New("the migration is finished or gone")

// reporter holds the status of a running migration, and stores it at a bounded rate.
type reporter struct {
	store           store
	clock           clock.Clock
	smallRunWrites  *rate.Limiter
	changed, urgent chan struct{}

	mu      sync.Mutex
	latest  *svmv1.StorageVersionMigration // the newest spec, with the status to store
	reasons sets.Set[migrator.Reason]      // those seen so far: a wait that comes and goes is urgent only once

	saving sync.Mutex
	stored *svmv1.StorageVersionMigration
}

func newReporter(store store, clock clock.Clock, smallRunWrites *rate.Limiter, m *svmv1.StorageVersionMigration) *reporter {
	return &reporter{
		store:          store,
		clock:          clock,
		smallRunWrites: smallRunWrites,
		changed:        make(chan struct{}, 1),
		urgent:         make(chan struct{}, 1),
		latest:         m.DeepCopy(),
		reasons:        sets.New[migrator.Reason](),
		stored:         m,
	}
}

func (r *reporter) edit(change func(*svmv1.StorageVersionMigration)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(r.latest)
}

func (r *reporter) snapshot() (m *svmv1.StorageVersionMigration) {
	r.edit(func(latest *svmv1.StorageVersionMigration) { m = latest.DeepCopy() })
	return m
}

// applySpec takes up a newer spec.
func (r *reporter) applySpec(m *svmv1.StorageVersionMigration) {
	r.edit(func(latest *svmv1.StorageVersionMigration) {
		if m.Generation > latest.Generation {
			latest.ObjectMeta = *m.ObjectMeta.DeepCopy()
			latest.Spec = *m.Spec.DeepCopy()
			setObservedGeneration(latest)
			signal(r.urgent)
			signal(r.changed)
		}
	})
}

// progress takes the engine's status, and returns at once.
func (r *reporter) progress(progress migrator.Status) {
	r.edit(func(m *svmv1.StorageVersionMigration) {
		before := m.Status
		setProgress(m, progress, r.clock.Now())
		newWait := blocked(progress.Reason) && !r.reasons.Has(progress.Reason)
		r.reasons.Insert(progress.Reason)
		discarded := before.Checkpoint != "" && m.Status.Checkpoint == ""
		firstCheckpoint := worthResuming(m.Status) && !worthResuming(before)
		if newWait || discarded || firstCheckpoint {
			signal(r.urgent)
		}
	})
	signal(r.changed)
}

func worthResuming(status svmv1.StorageVersionMigrationStatus) bool {
	return status.Checkpoint != "" && status.Counts.Total >= worthCheckpoint
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// stream stores changes until done is closed. It returns errEnded if there is nothing left to report on.
func (r *reporter) stream(ctx context.Context, done <-chan struct{}) error {
	signal(r.changed)
	for {
		select {
		case <-r.changed:
		case <-done:
			return nil
		}
		select {
		case <-r.clock.After(wait.Jitter(progressDelay-urgentGap, 0.2)):
			if !worthResuming(r.snapshot().Status) && !r.smallRunWrites.AllowN(r.clock.Now(), 1) {
				signal(r.changed)
				continue
			}
		case <-r.urgent:
		case <-done:
			return nil
		}
		err := r.save(ctx)
		if errors.Is(err, errEnded) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).V(2).Info("Could not store the progress, will retry", "err", err)
			signal(r.changed)
		}
		select {
		case <-r.clock.After(urgentGap):
		case <-done:
			return nil
		}
	}
}

// load starts from what the API server holds now.
func (r *reporter) load(ctx context.Context) error {
	if err := r.refresh(ctx); err != nil {
		return err
	}
	r.edit(func(m *svmv1.StorageVersionMigration) { m.Status = *r.stored.Status.DeepCopy() })
	return nil
}

func (r *reporter) refresh(ctx context.Context) error {
	live, err := r.store.find(ctx, r.stored.Name)
	if err != nil {
		return err
	}
	if live == nil || live.UID != r.stored.UID || live.Status.Phase.Finished() {
		return errEnded
	}
	r.stored = live
	r.applySpec(live)
	return nil
}

// save stores the status now. It never overwrites a finished migration, or another of the same name.
func (r *reporter) save(ctx context.Context) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	for {
		stored, err := r.store.update(ctx, r.stored, r.snapshot().Status)
		if err == nil {
			r.stored = stored
			return nil
		}
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return err
		}
		outdated := r.stored.ResourceVersion
		if err := r.refresh(ctx); err != nil {
			return err
		}
		if r.stored.ResourceVersion == outdated { // The same write would fail again.
			return err
		}
	}
}

// retry repeats a step until it works, the migration has ended, or ctx has.
func (r *reporter) retry(ctx context.Context, step func(context.Context) error) error {
	failures := 0
	return poll.UntilPaced(ctx, r.clock, func() (time.Duration, bool, error) {
		err := step(ctx)
		if err == nil || errors.Is(err, errEnded) || ctx.Err() != nil {
			return 0, true, err
		}
		klog.FromContext(ctx).Error(err, "Could not read or update the migration, will retry")
		failures++
		return poll.Backoff(failures), false, nil
	})
}
