package main

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/test/harness"
)

// crdSettlePeriod stands in for the controller's 35 s. Either would pass before the clock starts.
const crdSettlePeriod = 2 * time.Second

const crdsAtOnce = 8

// widgets makes the objects of some CRDs stale by swapping their storage version.
func (b *bench) widgets(ctx context.Context, crds, objectsEach int, webhook bool) (*workload, error) {
	w, err := b.newWorkload(ctx, harness.Options{})
	if err != nil {
		return nil, err
	}
	c := w.cluster
	var template harness.Widgets
	if webhook {
		hook, err := c.StartConversionWebhook(nil)
		if err != nil {
			return nil, err
		}
		template.Conversion = hook.Conversion
	}
	all := make([]harness.Widgets, crds)
	each := func(ctx context.Context, do func(context.Context, int) error) error {
		return harness.Parallel(ctx, crds, crdsAtOnce, do)
	}
	storage, other := "v1", "v2"
	w.kind, w.resources = "Widget", make([]schema.GroupVersionResource, crds)
	w.makeStale = func(ctx context.Context) error {
		storage, other = other, storage
		if err := each(ctx, func(ctx context.Context, i int) error {
			w.resources[i] = all[i].GVR(storage)
			return c.SetStorageVersion(ctx, all[i], storage)
		}); err != nil {
			return err
		}
		if err := w.waitForCache(ctx); err != nil {
			return err
		}
		// The margin covers timestamps that are rounded to seconds.
		return pause(ctx, crdSettlePeriod+3*time.Second)
	}
	w.check = func(ctx context.Context) error {
		return each(ctx, func(ctx context.Context, i int) error {
			return c.ExpectStored(ctx, all[i].Prefix(), map[string]int{all[i].APIVersion(storage): objectsEach})
		})
	}
	return w, each(ctx, func(ctx context.Context, i int) error {
		all[i] = template
		all[i].Group = fmt.Sprintf("g%03d.example.com", i)
		if _, err := c.InstallWidgets(ctx, all[i]); err != nil {
			return err
		}
		return c.SeedWidgets(ctx, all[i], namespace, objectsEach)
	})
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
