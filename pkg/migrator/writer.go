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

// writer visits the objects of one target.
type writer struct {
	*run
	client *metaclient.Client
	target target
	// refusesMutation dry-runs each write first.
	refusesMutation bool
	// comparesWhole reads whole objects, since a change need not show in metadata.
	comparesWhole bool
}

func (r *run) newWriter(ctx context.Context, t target) *writer {
	resource, dryRun := t.resource.GVR.GroupResource(), r.request.DryRun
	w := &writer{run: r, client: r.client, target: t, refusesMutation: r.request.Mutation.refuses(resource.Group)}
	predicts := dryRun || w.refusesMutation
	mutable, known := r.mutators.MayMutate(ctx, resource, r.request.AskedAt)
	w.comparesWhole = mutable || !known && predicts || dryRun && t.crd != nil
	// A Secret's data is read only where a prediction was asked for.
	if w.comparesWhole && !predicts && resource.String() == "secrets" {
		w.comparesWhole = false
		r.status.warn("mutating admission may apply to Secrets. Their data is not read, so only changes to metadata are counted. " +
			"A dry run, or mutation set to Refuse, compares the data too")
	}
	return w
}

// send is the one function that writes objects, so a dry run cannot be bypassed.
func (w *writer) send(ctx context.Context, op write) (_ sighting, err error) {
	request := metaclient.Request{
		Path: objectPath(op.through, op.object.NamespacedName()), Accept: w.accept(),
		// Checking our own body for unknown fields would have the server parse it twice.
		Query: url.Values{"fieldManager": {fieldManager}, "fieldValidation": {metav1.FieldValidationIgnore}},
	}
	if request.PatchType, request.Patch, err = op.patch(w.target.resource.Kind); err != nil {
		return sighting{}, err
	}
	if request.PatchType == types.ApplyYAMLPatchType {
		request.Query.Set("force", "true")
	}
	if w.request.Subresource != "" && !op.relabels() { // A subresource ignores managedFields.
		request.Path += "/" + w.request.Subresource
	}
	if op.dryRun || w.request.DryRun {
		request.Query.Set("dryRun", metav1.DryRunAll)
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

// sighting is an object as it was listed, read or written.
type sighting struct {
	gcmonitor.Object
	managedFields []metav1.ManagedFieldsEntry
	// content is set only where whole objects are compared.
	content json.RawMessage
}
