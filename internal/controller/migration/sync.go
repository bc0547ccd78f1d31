package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// sync runs one of a resource's migrations, and updates the others.
func (c *Controller) sync(ctx context.Context, resource schema.GroupResource) error {
	others, ahead, err := c.ensureRun(ctx, resource)
	if err != nil {
		return err
	}
	var errs []error
	for _, m := range others {
		next := idle(m, ahead, c.awaited(m), c.clock.Now())
		if c.runnable(next) {
			ahead = m.Name
		}
		errs = append(errs, c.syncIdle(ctx, m, next))
	}
	return errors.Join(errs...)
}

// ensureRun steers the resource's run, or starts one. It returns the other
// migrations in queue order, and the name of the one that runs.
func (c *Controller) ensureRun(ctx context.Context, resource schema.GroupResource) ([]*svmv1.StorageVersionMigration, string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	migrations, err := c.cached(resource)
	if err != nil {
		return nil, "", err
	}
	r := c.runs[resource]
	if r == nil {
		first := slices.IndexFunc(migrations, c.runnable)
		if first < 0 {
			return migrations, "", nil
		}
		r = c.start(ctx, migrations[first])
	}
	own := slices.IndexFunc(migrations, func(m *svmv1.StorageVersionMigration) bool { return m.UID == r.uid })
	if own < 0 {
		r.abandon()
		return migrations, r.name, nil
	}
	r.applySpec(migrations[own])
	if c.awaited(migrations[own]) != "" {
		r.pause()
	}
	return slices.Delete(migrations, own, own+1), r.name, nil
}

// cached returns a resource's migrations in queue order, without
// those whose end the informer has yet to see.
func (c *Controller) cached(resource schema.GroupResource) ([]*svmv1.StorageVersionMigration, error) {
	objects, err := c.informer.GetIndexer().ByIndex(storeIndex, resource.String())
	if err != nil {
		return nil, err
	}
	var migrations []*svmv1.StorageVersionMigration
	var stale []types.UID
	for _, obj := range objects {
		m := obj.(*svmv1.StorageVersionMigration)
		if !m.Status.Phase.Finished() && slices.Contains(c.ended[resource], m.UID) {
			stale = append(stale, m.UID)
		} else {
			migrations = append(migrations, m)
		}
	}
	c.ended[resource] = stale
	if stale == nil {
		delete(c.ended, resource)
	}
	slices.SortFunc(migrations, queueOrder)
	return migrations, nil
}

func (c *Controller) start(ctx context.Context, m *svmv1.StorageVersionMigration) *run {
	resource := storeOf(m)
	r := c.newRun(m)
	c.runs[resource] = r
	c.running.Go(func() {
		ended := r.execute(logAbout(ctx, r.name))
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.runs, resource)
		if ended {
			c.ended[resource] = append(c.ended[resource], r.uid)
			c.queue.Add(resource)
		} else {
			c.queue.AddAfter(resource, restartDelay)
		}
	})
	return r
}

// syncIdle stores the status of a migration that is not running, and sees to its deadline and TTL.
func (c *Controller) syncIdle(ctx context.Context, m, next *svmv1.StorageVersionMigration) error {
	if expiry, ok := expiresAt(m); ok {
		if !c.clock.Now().Before(expiry) {
			return c.store.delete(ctx, m)
		}
		c.queue.AddAfter(storeOf(m), expiry.Sub(c.clock.Now()))
	}
	if deadline, ok := deadlineOf(next); ok {
		c.queue.AddAfter(storeOf(m), deadline.Sub(c.clock.Now()))
	}
	_, err := c.store.update(logAbout(ctx, m.Name), m, next.Status)
	return ignoreOutdated(err)
}

func logAbout(ctx context.Context, name string) context.Context {
	return klog.NewContext(ctx, klog.FromContext(ctx).WithValues("migration", name))
}

// idle returns m with the status that it has while it is not running.
func idle(m *svmv1.StorageVersionMigration, ahead, awaited string, now time.Time) *svmv1.StorageVersionMigration {
	if m.Status.Phase.Finished() && m.Status.ObservedGeneration == m.Generation {
		return m
	}
	m = m.DeepCopy()
	switch {
	case m.Status.Phase.Finished():
		setObservedGeneration(m) // or kstatus would see an edit as work in progress
	case suspended(m):
		setSuspended(m, now)
	case overdue(m, now):
		setDeadlineExceeded(m, now)
	case awaited != "":
		setPhase(m, svmv1.PhasePending, svmv1.ReasonWaitingForStorageVersion, awaited, now)
	default:
		setPhase(m, svmv1.PhasePending, svmv1.ReasonQueued, fmt.Sprintf("waiting for migration %s of the same resource", ahead), now)
	}
	return m
}

// suspended reports whether the user has stopped a migration. A finalizer can keep a deleted one around.
func suspended(m *svmv1.StorageVersionMigration) bool {
	return m.Spec.Suspend || m.DeletionTimestamp != nil
}

func (c *Controller) runnable(m *svmv1.StorageVersionMigration) bool {
	return !m.Status.Phase.Finished() && !suspended(m) && c.awaited(m) == ""
}

// awaited says what a migration's spec.storageVersion waits for, or returns "". It must wait outside the resource's
// queue: the API server may accept the CRD that it waits for only after a migration that is behind it.
func (c *Controller) awaited(m *svmv1.StorageVersionMigration) string {
	// The engine refuses a built-in resource, and waits by itself until the CRDs are known.
	if m.Spec.StorageVersion == "" || !crdmodel.MayBeCustom(m.Spec.Resource.Group) || !c.crds.Informer().HasSynced() {
		return ""
	}
	var definition *crdmodel.Definition
	if crd, err := c.crds.Lister().Get(storeOf(m).String()); err == nil {
		definition = crdmodel.From(crd)
	}
	return definition.AwaitedStorage(m.Spec.StorageVersion)
}

// queueOrder puts the oldest first, but lets a run that a restart interrupted stay first.
func queueOrder(a, b *svmv1.StorageVersionMigration) int {
	rank := func(m *svmv1.StorageVersionMigration) int {
		if m.Status.Phase == svmv1.PhaseRunning {
			return 0
		}
		return 1
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}
