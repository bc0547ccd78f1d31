package writer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// FieldManager owns no field, so it never appears in an object.
const FieldManager = "svm-controller"

// write is one no-op request.
type write struct {
	object  gcmonitor.Object
	through schema.GroupVersionResource
	dryRun  bool
	// aside marks a dry run that only asks something, and does not count for pacing.
	aside bool
	// whole asks for the whole object in the reply, and merge for a merge patch in place of an apply.
	whole, merge bool
	subresource  string
	// A relabel either replaces all managedFields, or moves the entries at some indexes to the version written through.
	managedFields []metav1.ManagedFieldsEntry
	moved         []int
}

func (op write) relabels() bool { return op.managedFields != nil || op.moved != nil }

// patch returns the request's body, which always holds two preconditions.
//
// The uid stops a deleted object from being created again. The resourceVersion
// makes any write since the listing, a delete-and-recreate too, a conflict.
func (op write) patch(kind string) (types.PatchType, []byte, error) {
	uid := op.object.UID()
	resourceVersion := op.object.ResourceVersion()
	apiVersion := op.through.GroupVersion().String()
	if op.moved != nil {
		steps := []patchStep{replace("/metadata/uid", string(uid)), replace("/metadata/resourceVersion", resourceVersion)}
		for _, i := range op.moved {
			steps = append(steps, replace(fmt.Sprintf("/metadata/managedFields/%d/apiVersion", i), apiVersion))
		}
		encoded, err := json.Marshal(steps)
		return types.JSONPatchType, encoded, err
	}
	patchType := types.MergePatchType
	body := metav1.PartialObjectMetadata{
		ObjectMeta: metav1.ObjectMeta{UID: uid, ResourceVersion: resourceVersion, ManagedFields: op.managedFields},
	}
	// An apply would add an owner to an object that has none, cannot carry
	// managedFields, and without a uid could create the object.
	mayApply := len(op.object.Owners()) > 0 && !op.relabels() && uid != ""
	if mayApply && !op.merge {
		name := op.object.NamespacedName()
		patchType = types.ApplyYAMLPatchType
		body.APIVersion = apiVersion
		body.Kind = kind
		body.Namespace = name.Namespace
		body.Name = name.Name
	}
	encoded, err := json.Marshal(body)
	return patchType, encoded, err
}

// patchStep is one operation of a JSON patch.
type patchStep struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value"`
}

func replace(path, value string) patchStep {
	return patchStep{Op: "replace", Path: path, Value: value}
}

// send is the one function that writes objects, so a dry run cannot be bypassed.
func (w *Writer) send(ctx context.Context, op write) (_ observed, err error) {
	request := metaclient.Request{
		Path: objectPath(op.through, op.object.NamespacedName()),
		// Checking our own body for unknown fields would have the server parse it twice.
		Query: url.Values{"fieldManager": {FieldManager}, "fieldValidation": {metav1.FieldValidationIgnore}},
	}
	request.PatchType, request.Patch, err = op.patch(w.Resource.Kind)
	if err != nil {
		return observed{}, err
	}
	if request.PatchType == types.ApplyYAMLPatchType {
		request.Query.Set("force", "true")
	}
	if subresource := cmp.Or(op.subresource, w.Subresource); subresource != "" && !op.relabels() { // A subresource ignores managedFields.
		request.Path += "/" + subresource
	}
	if op.dryRun || w.DryRun {
		request.Query.Set("dryRun", metav1.DryRunAll)
	}
	began := w.Clock.Now()
	reply, err := w.do(ctx, request, op.whole)
	if err == nil && op.dryRun == w.DryRun && !op.aside {
		latency := w.Clock.Since(began)
		w.Flow.Succeeded(latency)
		if !w.DryRun {
			w.OnWrite(latency)
		}
	}
	return reply, err
}

// ask sends a write as a dry run, to see the whole object that it would store.
func (w *Writer) ask(ctx context.Context, op write) (observed, error) {
	w.Flow.Charge()
	op.dryRun = true
	op.aside = true
	op.whole = true
	return w.send(ctx, op)
}

// read gets an object from etcd, not from the server's cache.
func (w *Writer) read(ctx context.Context, object gcmonitor.Object, whole bool) (observed, error) {
	w.Flow.Charge()
	return w.do(ctx, getRequest(w.endpoint(object), object), whole)
}

func getRequest(through schema.GroupVersionResource, object gcmonitor.Object) metaclient.Request {
	return metaclient.Request{Path: objectPath(through, object.NamespacedName())}
}

// in returns the resource in a version.
func (w *Writer) in(version string) schema.GroupVersionResource {
	return w.Resource.GVR.GroupResource().WithVersion(version)
}

// readWhole gets an object in a version. It is a conflict if the object is no longer the given one.
func (w *Writer) readWhole(ctx context.Context, version string, object gcmonitor.Object) (observed, error) {
	w.Flow.Charge()
	seen, err := w.do(ctx, getRequest(w.in(version), object), true)
	if err == nil && seen.ResourceVersion() != object.ResourceVersion() {
		err = apierrors.NewConflict(w.Resource.GVR.GroupResource(), object.NamespacedName().Name, errors.New("it was written meanwhile"))
	}
	return seen, err
}

// ResourceVersion returns the one that an object has in etcd, or "" if it is gone.
func (w *Writer) ResourceVersion(ctx context.Context, object gcmonitor.Object) (string, error) {
	seen, err := w.do(ctx, getRequest(w.Resource.GVR, object), false)
	switch {
	case apierror.IsGone(err, w.Resource.GVR.Resource, object.NamespacedName().Name):
		return "", nil
	case err != nil:
		return "", err
	}
	return seen.ResourceVersion(), nil
}

// Size returns the size of an object, whose bytes are counted and never decoded.
func (w *Writer) Size(ctx context.Context, object gcmonitor.Object) (int64, error) {
	w.Flow.Charge()
	return w.Client.Size(ctx, objectPath(w.Resource.GVR, object.NamespacedName()))
}

func (w *Writer) do(ctx context.Context, request metaclient.Request, whole bool) (observed, error) {
	request.Accept = metaclient.AcceptMetadata
	if whole {
		request.Accept = metaclient.AcceptJSON
	}
	reply, err := w.Client.Do(ctx, request)
	if err != nil {
		return observed{}, err
	}
	meta, err := reply.Metadata()
	if err != nil {
		return observed{}, err
	}
	seen := observed{Object: gcmonitor.NewObject(meta), meta: meta}
	if whole {
		seen.content = reply.Body
	}
	return seen, nil
}

// endpoint returns the group through which an object is written. A patch to
// an Event through the group that did not write it would erase its managedFields.
func (w *Writer) endpoint(object gcmonitor.Object) schema.GroupVersionResource {
	for _, alias := range w.Resource.Aliases {
		if slices.ContainsFunc(object.Owners(), func(o gcmonitor.Owner) bool { return o.APIVersion == alias.GroupVersion().String() }) {
			return alias
		}
	}
	return w.Resource.GVR
}

func objectPath(resource schema.GroupVersionResource, name types.NamespacedName) string {
	return catalog.Path(resource, name.Namespace) + "/" + name.Name
}

// observed is an object as it was listed, read or written.
type observed struct {
	gcmonitor.Object
	// meta is nil for an object as it was listed, and content unless it was read whole.
	meta    *metav1.ObjectMeta
	content json.RawMessage
}
