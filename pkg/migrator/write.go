package migrator

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/metaclient"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// fieldManager owns no field, so it never appears in an object.
const fieldManager = "svm-controller"

// sighting is an object as it was listed, read or written.
type sighting struct {
	gcmonitor.Object
	managedFields []metav1.ManagedFieldsEntry
	// content is set only where whole objects are compared.
	content json.RawMessage
}

// write is one no-op request.
type write struct {
	object  gcmonitor.Object
	through schema.GroupVersionResource
	// relabelled, if set, replaces the object's managedFields.
	relabelled []metav1.ManagedFieldsEntry
	dryRun     bool
}

// send is the one function that writes objects, so a dry run cannot be bypassed.
//
// The uid stops a deleted object from being created again. The resourceVersion
// makes any write since the listing, a delete-and-recreate too, a conflict.
func (w *writer) send(ctx context.Context, op write) (sighting, error) {
	name := op.object.NamespacedName()
	body := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		UID: op.object.UID(), ResourceVersion: op.object.ResourceVersion(), ManagedFields: op.relabelled,
	}}
	request := metaclient.Request{
		Path: objectPath(op.through, name), Query: url.Values{"fieldManager": {fieldManager}},
		Accept: w.accept(), PatchType: types.MergePatchType,
	}
	// An apply would add an owner to an object that has none, cannot carry
	// managedFields, and without a uid could create the object.
	if len(op.object.Owners()) > 0 && op.relabelled == nil && body.UID != "" {
		body.APIVersion, body.Kind = op.through.GroupVersion().String(), w.target.resource.Kind
		body.Namespace, body.Name = name.Namespace, name.Name
		request.PatchType = types.ApplyYAMLPatchType
		request.Query.Set("force", "true")
	}
	if w.request.Subresource != "" && op.relabelled == nil { // A subresource ignores managedFields.
		request.Path += "/" + w.request.Subresource
	}
	if op.dryRun || w.request.DryRun {
		request.Query.Set("dryRun", metav1.DryRunAll)
	}
	var err error
	if request.Patch, err = json.Marshal(body); err != nil {
		return sighting{}, err
	}
	began := w.options.Clock.Now()
	reply, err := w.do(ctx, request)
	if err == nil && op.dryRun == w.request.DryRun {
		w.observe(w.options.Clock.Since(began))
	}
	return reply, err
}

func (w *writer) observe(latency time.Duration) {
	w.lane.Succeeded(latency)
	if !w.request.DryRun {
		w.options.Observer.Write(latency)
	}
}

// read gets an object from etcd, not from the server's cache.
func (w *writer) read(ctx context.Context, through schema.GroupVersionResource, object gcmonitor.Object) (sighting, error) {
	w.lane.Charge()
	return w.do(ctx, metaclient.Request{Path: objectPath(through, object.NamespacedName()), Accept: w.accept()})
}

func (w *writer) do(ctx context.Context, request metaclient.Request) (sighting, error) {
	reply, err := w.client.Do(ctx, request)
	if err != nil {
		return sighting{}, err
	}
	meta, err := reply.Metadata()
	if err != nil {
		return sighting{}, err
	}
	seen := sighting{Object: gcmonitor.NewObject(meta), managedFields: meta.ManagedFields}
	if w.comparesWhole {
		seen.content = reply.Body
	}
	return seen, nil
}

func (w *writer) accept() string {
	if w.comparesWhole {
		return metaclient.AcceptJSON
	}
	return metaclient.AcceptMetadata
}

// endpoint returns the group through which an object is written. A patch to
// an Event through the group that did not write it would erase its managedFields.
func (w *writer) endpoint(object gcmonitor.Object) schema.GroupVersionResource {
	for _, alias := range w.target.resource.Aliases {
		if slices.ContainsFunc(object.Owners(), func(o gcmonitor.Owner) bool { return o.APIVersion == alias.GroupVersion().String() }) {
			return alias
		}
	}
	return w.target.resource.GVR
}

func objectPath(resource schema.GroupVersionResource, name types.NamespacedName) string {
	return catalog.Path(resource, name.Namespace) + "/" + name.Name
}
