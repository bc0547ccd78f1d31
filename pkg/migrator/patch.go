package migrator

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// fieldManager owns no field, so it never appears in an object.
const fieldManager = "svm-controller"

// write is one no-op request.
type write struct {
	object  gcmonitor.Object
	through schema.GroupVersionResource
	dryRun  bool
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
	uid, resourceVersion, apiVersion := op.object.UID(), op.object.ResourceVersion(), op.through.GroupVersion().String()
	if op.moved != nil {
		type step struct {
			Op    string `json:"op"`
			Path  string `json:"path"`
			Value string `json:"value"`
		}
		steps := []step{{"replace", "/metadata/uid", string(uid)}, {"replace", "/metadata/resourceVersion", resourceVersion}}
		for _, i := range op.moved {
			steps = append(steps, step{"replace", fmt.Sprintf("/metadata/managedFields/%d/apiVersion", i), apiVersion})
		}
		encoded, err := json.Marshal(steps)
		return types.JSONPatchType, encoded, err
	}
	patchType := types.MergePatchType
	body := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: uid, ResourceVersion: resourceVersion, ManagedFields: op.managedFields}}
	// An apply would add an owner to an object that has none, cannot carry
	// managedFields, and without a uid could create the object.
	if len(op.object.Owners()) > 0 && !op.relabels() && uid != "" {
		name := op.object.NamespacedName()
		patchType, body.APIVersion, body.Kind, body.Namespace, body.Name = types.ApplyYAMLPatchType, apiVersion, kind, name.Namespace, name.Name
	}
	encoded, err := json.Marshal(body)
	return patchType, encoded, err
}
