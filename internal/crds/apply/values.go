package apply

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
)

// removeValues takes the first step of a plan, which removes the values whose type has changed.
func (c *changer) removeValues(ctx context.Context, p plan.Plan) error {
	removal := p.Steps[0].Removal
	return c.eachWithValues(ctx, p, removal, func(resource schema.GroupVersionResource, name cache.ObjectName) error {
		return c.removeFrom(ctx, resource, name, removal)
	})
}

// tryRemoval is a dry run of removeValues.
func (c *changer) tryRemoval(ctx context.Context, p plan.Plan, removal *simulate.Removal) error {
	return c.eachWithValues(ctx, p, removal, func(resource schema.GroupVersionResource, name cache.ObjectName) error {
		client := c.clients.Dynamic.Resource(resource).Namespace(name.Namespace)
		object, err := client.Get(ctx, name.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		removal.From(object)
		_, err = client.Update(ctx, object, metav1.UpdateOptions{FieldManager: writer.FieldManager, DryRun: []string{metav1.DryRunAll}})
		return err
	})
}

// eachWithValues calls write for each object that has a value to remove, and again after a conflict.
func (c *changer) eachWithValues(
	ctx context.Context, p plan.Plan, removal *simulate.Removal, write func(schema.GroupVersionResource, cache.ObjectName) error,
) error {
	resource := crdmodel.From(p.Live).Resource(removal.Version)
	pages := pager.Pager[*unstructured.UnstructuredList]{List: c.clients.Dynamic.Resource(resource).List}
	for page, err := range pages.Pages(ctx) {
		if err != nil {
			return err
		}
		for i := range page.Items {
			object := &page.Items[i]
			if len(removal.From(object.DeepCopy())) == 0 {
				continue
			}
			name := cache.MetaObjectToName(object)
			err := retry.RetryOnConflict(references.ConflictBackoff(), func() error { return write(resource, name) })
			if err != nil && !apierror.IsGone(err, resource.Resource, name.Name) {
				content, _ := object.MarshalJSON() // It was decoded from JSON.
				return refusef("%s %s: %s", p.Name, name, apierror.MessageAbout(err, content))
			}
		}
	}
	return nil
}

// removeFrom saves one object, updates it, and gives the fields that this took back to their managers.
func (c *changer) removeFrom(
	ctx context.Context, resource schema.GroupVersionResource, name cache.ObjectName, removal *simulate.Removal,
) error {
	client := c.clients.Dynamic.Resource(resource).Namespace(name.Namespace)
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

	options := metav1.UpdateOptions{FieldManager: writer.FieldManager}
	object, err = client.Update(ctx, object, options)
	if err != nil {
		return err
	}
	if len(removal.From(object)) > 0 { // The rest is in a status subresource.
		object, err = client.UpdateStatus(ctx, object, options)
		if err != nil {
			return err
		}
	}

	entries, changed := crdmodel.Disown(object.GetManagedFields(), writer.FieldManager, owners)
	if !changed {
		return nil
	}
	patch, err := managedFieldsPatch(object.GetResourceVersion(), entries)
	if err != nil {
		return err
	}
	_, err = client.Patch(ctx, name.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: writer.FieldManager})
	return err
}
