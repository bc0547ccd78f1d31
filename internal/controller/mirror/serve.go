package mirror

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/controller/derived"
	"github.com/svm-controller/svm-controller/internal/controller/informer"
	"github.com/svm-controller/svm-controller/internal/controller/namequeue"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// version serves the requests of one API version.
type version struct {
	*Controller
	endpoint dynamic.ResourceInterface
	requests cache.Store
}

// serve returns when ctx ends or the version is no longer served, as after a control-plane upgrade.
func (c *Controller) serve(ctx context.Context, served schema.GroupVersionResource) error {
	logger := klog.FromContext(ctx).WithValues("api", served.GroupVersion().String())
	var background sync.WaitGroup
	defer background.Wait()
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()

	queue := namequeue.New(watching, nil, 100*time.Millisecond, time.Minute)
	defer queue.ShutDown()

	requests := dynamicinformer.NewFilteredDynamicInformer(c.Foreign, served, metav1.NamespaceAll, 0, nil, nil).Informer()
	err := requests.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		if apierrors.IsNotFound(err) {
			stopWatching()
			return
		}
		cache.DefaultWatchErrorHandler(ctx, reflector, err)
	})
	if err != nil {
		return err
	}
	if _, err := informer.Watch(requests, func(r *unstructured.Unstructured) { queue.Add(r.GetName()) }); err != nil {
		return err
	}
	stop, err := informer.Watch(c.Migrations, func(migration *svmv1.StorageVersionMigration) {
		if name, ok := c.API.servedBy(migration); ok {
			queue.Add(name)
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	background.Go(func() { requests.RunWithContext(watching) })
	if !cache.WaitForCacheSync(watching.Done(), requests.HasSynced) {
		return nil
	}

	logger.Info("Serving requests")
	v := version{Controller: c, endpoint: c.Foreign.Resource(served), requests: requests.GetStore()}
	queue.Work(ctx, v.sync, func(name string, err error) {
		logger.Error(err, "Could not serve a request, and will try again", "request", name)
	})
	return nil
}

func (v version) sync(ctx context.Context, name string) error {
	r, err := v.request(name)
	if err != nil {
		return err
	}
	migration, err := v.keepOnlyCurrent(ctx, name, r)
	switch {
	case err != nil || r == nil || r.finished():
		return err
	case migration == nil:
		return v.start(ctx, r)
	case migration.Status.Phase == "":
		return nil
	default:
		return v.publish(ctx, r, reportOn(migration))
	}
}

// request returns nil for a request that is gone or going.
func (v version) request(name string) (*request, error) {
	cached, _, err := v.requests.GetByKey(name)
	object, ok := cached.(*unstructured.Unstructured)
	if !ok || object.GetDeletionTimestamp() != nil {
		return nil, err
	}
	r := &request{}
	return r, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, r)
}

// keepOnlyCurrent returns r's migration, and deletes those of earlier requests
// of that name: the cluster may have no garbage collector to do it.
func (v version) keepOnlyCurrent(ctx context.Context, name string, r *request) (current *svmv1.StorageVersionMigration, err error) {
	for _, migration := range derived.CreatedBy(v.Migrations.GetStore(), v.API.controller) {
		if served, ok := v.API.servedBy(migration); !ok || served != name {
			continue
		}
		if r != nil && migration.Name == v.API.migrationName(r.Name, r.UID, r.Spec.Resource) {
			current = migration
		} else if err := derived.Delete(ctx, v.Client, migration); err != nil {
			return nil, err
		}
	}
	return current, nil
}

func (v version) start(ctx context.Context, r *request) error {
	migration := v.API.migrationFor(r)
	migration.Spec.Mutation = v.Options.Mutation
	err := derived.Create(ctx, v.Client, migration)
	if apierrors.IsInvalid(err) { // The foreign APIs accept names that no resource can have.
		return v.publish(ctx, r, report{phase: svmv1.PhaseFailed, reason: svmv1.ReasonInvalidRequest, message: err.Error()})
	}
	return err
}

func (v version) publish(ctx context.Context, r *request, news report) error {
	next := v.API.mirrored(r, news, metav1.NewTime(v.Clock.Now()))
	if equality.Semantic.DeepEqual(next, r.Status) {
		return nil
	}
	err := v.patchStatus(ctx, r, next)
	if apierrors.IsInvalid(err) && !v.API.legacy && next.ResourceVersion == "" {
		// Some servers refuse a status without one, and there is no watermark yet.
		next.ResourceVersion = r.ResourceVersion
		err = v.patchStatus(ctx, r, next)
	}
	if err == nil || apierrors.IsConflict(err) { // The change that won queues the request again.
		return nil
	}
	return fmt.Errorf("writing the status: %w", err)
}

// patchStatus names the resourceVersion, so a verdict cannot land on a recreated request.
func (v version) patchStatus(ctx context.Context, r *request, next status) error {
	type statusPatch struct {
		Metadata metav1.Preconditions `json:"metadata"`
		Status   status               `json:"status"`
	}
	patch, err := json.Marshal(statusPatch{Metadata: metav1.Preconditions{ResourceVersion: &r.ResourceVersion}, Status: next})
	if err != nil {
		return err
	}
	_, err = v.endpoint.Patch(ctx, r.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}
