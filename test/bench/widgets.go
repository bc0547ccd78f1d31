package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/test/harness"
)

// crdSettlePeriod stands in for the controller's 35 s. Either would pass before the clock starts.
const crdSettlePeriod = 2 * time.Second

const crdsAtOnce = 8

// widgets moves some CRDs from v1 to v2. Each run starts from the same bytes, because a write
// costs far less once the object's managedFields name the storage version.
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
	all, restores := make([]harness.Widgets, crds), make([]func(context.Context) error, crds)
	each := func(ctx context.Context, do func(context.Context, int) error) error {
		return harness.Parallel(ctx, crds, crdsAtOnce, do)
	}
	w.kind, w.resources = "Widget", make([]schema.GroupVersionResource, crds)
	w.makeStale = func(ctx context.Context) error {
		if err := each(ctx, func(ctx context.Context, i int) error {
			return errors.Join(restores[i](ctx), untrim(ctx, c, all[i]))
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
			return c.ExpectStored(ctx, all[i].Prefix(), map[string]int{all[i].APIVersion("v2"): objectsEach})
		})
	}
	return w, each(ctx, func(ctx context.Context, i int) (err error) {
		all[i] = template
		all[i].Group = fmt.Sprintf("g%03d.example.com", i)
		w.resources[i] = all[i].GVR("v2")
		if _, err := c.InstallWidgets(ctx, all[i]); err != nil {
			return err
		}
		if err := c.SeedWidgets(ctx, all[i], namespace, objectsEach); err != nil {
			return err
		}
		if restores[i], err = saveBytes(ctx, c, all[i].Prefix()); err != nil {
			return err
		}
		return c.SetStorageVersion(ctx, all[i], "v2")
	})
}

func untrim(ctx context.Context, c *harness.Cluster, widgets harness.Widgets) error {
	_, err := c.Extensions.ApiextensionsV1().CustomResourceDefinitions().Patch(ctx, widgets.Name(),
		types.MergePatchType, []byte(`{"status":{"storedVersions":["v1","v2"]}}`), metav1.PatchOptions{}, "status")
	return err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
