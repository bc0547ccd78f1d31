package apply

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
)

// handOver gives our fields of the spec to those who install the CRD by server-side apply, so that their next release can
// change and remove them. Any other field is left without an owner, and so conflicts with nobody.
func (d *definitions) handOver(ctx context.Context, name string) error {
	client := d.metadata.Resource(crdmodel.CRDResource())
	err := retry.RetryOnConflict(references.ConflictBackoff(), func() error {
		live, err := client.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		entries, changed := crdmodel.Disown(live.ManagedFields, writer.FieldManager, installers(live.ManagedFields))
		if !changed {
			return nil
		}
		patch, err := managedFieldsPatch(live.ResourceVersion, entries)
		if err != nil {
			return err
		}
		_, err = client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: writer.FieldManager})
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("handing %s back to its managers: %w", name, err)
	}
	return nil
}

// managedFieldsPatch returns a merge patch that replaces the managedFields of one revision of an object.
func managedFieldsPatch(resourceVersion string, entries []metav1.ManagedFieldsEntry) ([]byte, error) {
	patched := metav1.ObjectMeta{ResourceVersion: resourceVersion, ManagedFields: entries}
	return json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: patched})
}

// installers returns the manager that has last applied the CRD, if any, with the fields that it is to get.
func installers(entries []metav1.ManagedFieldsEntry) []metav1.ManagedFieldsEntry {
	var heir metav1.ManagedFieldsEntry
	ours := fieldpath.NewSet()
	for _, entry := range entries {
		owned := crdmodel.Owned(entry)
		installs := entry.Operation == metav1.ManagedFieldsOperationApply && owned.Has(fieldpath.MakePathOrDie("spec", "group"))
		switch {
		case entry.Manager == writer.FieldManager && entry.Subresource == "":
			ours = ours.Union(owned)
		case installs && !entry.Time.Before(heir.Time):
			heir = entry
		}
	}
	if heir.Manager == "" {
		return nil
	}
	lastApplied := fieldpath.NewSet(fieldpath.MakePathOrDie("metadata", "annotations", corev1.LastAppliedConfigAnnotation))
	raw, _ := ours.Leaves().Difference(lastApplied).ToJSON() // It was decoded from JSON.
	heir.FieldsV1 = metav1.NewFieldsV1(string(raw))
	return []metav1.ManagedFieldsEntry{heir}
}
