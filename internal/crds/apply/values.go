package apply

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/util/retry"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
)

func (c *Changer) removeValues(ctx context.Context, p crdcheck.Plan) error {
	removal := p.Steps[0].Removal
	resource := crdmodel.From(p.Live).Resource(removal.Version)
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.objects.Resource(resource).List(ctx, options)
	})
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object := item.(*unstructured.Unstructured)
		if len(removal.From(object)) == 0 {
			return nil
		}
		name := cache.MetaObjectToName(object)
		err := retry.RetryOnConflict(references.ConflictBackoff(), func() error { return c.removeFrom(ctx, resource, name, removal) })
		if err != nil && !apierror.IsGone(err, resource.Resource, name.Name) {
			content, _ := object.MarshalJSON() // It was decoded from JSON.
			return Refusef("%s %s: %s", p.Name, name, apierror.MessageAbout(err, content))
		}
		return nil
	})
}

func (c *Changer) removeFrom(ctx context.Context, resource schema.GroupVersionResource, name cache.ObjectName, removal *crdcheck.Removal) error {
	client, options := c.objects.Resource(resource).Namespace(name.Namespace), metav1.UpdateOptions{FieldManager: writer.FieldManager}
	object, err := client.Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	original, _ := object.MarshalJSON() // It was decoded from JSON.
	owners := object.GetManagedFields()
	if len(removal.From(object)) == 0 {
		return nil
	}
	if err := c.save(ctx, backup.Original{Resource: resource, Name: name.AsNamespacedName(), JSON: original}); err != nil {
		return err
	}
	if object, err = client.Update(ctx, object, options); err == nil && len(removal.From(object)) > 0 { // The rest is in a status subresource.
		object, err = client.UpdateStatus(ctx, object, options)
	}
	if err != nil {
		return err
	}
	entries, changed := crdmodel.Disown(object.GetManagedFields(), writer.FieldManager, owners)
	if !changed {
		return nil
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: object.GetResourceVersion(), ManagedFields: entries}})
	if err == nil {
		_, err = client.Patch(ctx, name.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: writer.FieldManager})
	}
	return err
}
