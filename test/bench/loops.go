package main

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	bareLoopName     = "bare loop"
	bareLoopInFlight = 64
	loopManager      = "bare-loop"
)

// loop lists the objects' metadata and writes each, with no rate limit, retry, status or proof.
type loop struct {
	inFlight int
	// dryRunsFirst sends each write as a dry run too, to see what it would lose.
	dryRunsFirst bool
	// relabelsAndTrims does what any correct migrator of a CRD must.
	relabelsAndTrims bool
}

// bareLoop sends each object the same apply as the controller does, and nothing else.
func bareLoop(inFlight int) method { return loop{inFlight: inFlight}.run }

func (l loop) run(ctx context.Context, w *workload) (sample, error) {
	client, err := metadata.NewForConfig(w.config)
	if err != nil {
		return sample{}, err
	}
	return w.measure(ctx, func(ctx context.Context) error {
		lists := make([][]metav1.PartialObjectMetadata, len(w.resources))
		if err := harness.Parallel(ctx, len(lists), l.inFlight, func(ctx context.Context, i int) error {
			list, err := client.Resource(w.resources[i]).List(ctx, metav1.ListOptions{})
			if err == nil {
				lists[i] = list.Items
			}
			return err
		}); err != nil {
			return err
		}
		// Every resource of a workload has the same number of objects.
		each := len(lists[0])
		written := make([]atomic.Int64, len(lists))
		return harness.Parallel(ctx, len(lists)*each, l.inFlight, func(ctx context.Context, i int) error {
			resource := w.resources[i/each]
			err := l.write(ctx, client, resource, w.kind, &lists[i/each][i%each])
			if err == nil && l.relabelsAndTrims && written[i/each].Add(1) == int64(each) {
				err = trim(ctx, client, resource)
			}
			return err
		})
	})
}

func (l loop) write(ctx context.Context, client metadata.Interface, resource schema.GroupVersionResource, kind string, object metav1.Object) error {
	patchType := types.ApplyPatchType
	options := metav1.PatchOptions{FieldManager: loopManager, Force: new(true)}
	body := fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"name":%q,"namespace":%q,"uid":%q,"resourceVersion":%q}}`,
		resource.GroupVersion(), kind, object.GetName(), object.GetNamespace(), object.GetUID(), object.GetResourceVersion())
	if l.relabelsAndTrims { // An apply cannot set managedFields.
		entries := object.GetManagedFields()
		for i := range entries {
			entries[i].APIVersion = resource.GroupVersion().String()
		}
		relabelled, err := json.Marshal(entries)
		if err != nil {
			return err
		}
		patchType = types.MergePatchType
		options.Force = nil
		body = fmt.Appendf(nil, `{"metadata":{"uid":%q,"resourceVersion":%q,"managedFields":%s}}`, object.GetUID(), object.GetResourceVersion(), relabelled)
	}
	objects := client.Resource(resource).Namespace(object.GetNamespace())
	if l.dryRunsFirst {
		dryRun := options
		dryRun.DryRun = []string{metav1.DryRunAll}
		if _, err := objects.Patch(ctx, object.GetName(), patchType, body, dryRun); err != nil {
			return err
		}
	}
	_, err := objects.Patch(ctx, object.GetName(), patchType, body, options)
	return err
}

func trim(ctx context.Context, client metadata.Interface, resource schema.GroupVersionResource) error {
	body := fmt.Appendf(nil, `{"status":{"storedVersions":[%q]}}`, resource.Version)
	_, err := client.Resource(crdmodel.CRDResource()).
		Patch(ctx, resource.GroupResource().String(), types.MergePatchType, body, metav1.PatchOptions{FieldManager: loopManager}, "status")
	return err
}
