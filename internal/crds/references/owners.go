package references

import (
	"bytes"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// A patch takes each field that it changes from its managers, so a move needs a second write to give those back.
// The run may be killed between the two. The first therefore leaves a claim in each manager's own managedFields
// entry: the ownership of an annotation that does not exist, named after the field. Any run can honour it.

const claimPrefix = "svm.dev/moving"

func claimOn(field fieldpath.Path) fieldpath.Path {
	return fieldpath.MakePathOrDie("metadata", "annotations", claimPrefix+field.String())
}

func isClaim(path fieldpath.Path) bool {
	name := path[len(path)-1].FieldName
	return name != nil && strings.HasPrefix(*name, claimPrefix+".")
}

// mayMove reports whether a field is one that a move can change.
func mayMove(path fieldpath.Path) bool {
	references := fieldpath.MakePathOrDie("metadata", "ownerReferences")
	isReference := len(path) >= len(references) && path[:len(references)].Equals(references)
	return isReference || path.Equals(fieldpath.MakePathOrDie("data", "release"))
}

func withFields(entry metav1.ManagedFieldsEntry, fields *fieldpath.Set) metav1.ManagedFieldsEntry {
	raw, _ := fields.ToJSON() // It was decoded from JSON.
	entry.FieldsV1 = metav1.NewFieldsV1(string(raw))
	return entry
}

// withClaims returns the managedFields to send with a move.
func withClaims(entries []metav1.ManagedFieldsEntry) (claiming []metav1.ManagedFieldsEntry) {
	for _, entry := range entries {
		fields := crdmodel.Owned(entry)
		for path := range crdmodel.Owned(entry).All() {
			if mayMove(path) && entry.Manager != fieldManager {
				fields.Insert(claimOn(path))
			}
		}
		claiming = append(claiming, withFields(entry, fields))
	}
	return claiming
}

// handBack gives what a move has taken to those who claim it. It reports whether the move had left anything behind.
func handBack(entries []metav1.ManagedFieldsEntry) (_ []metav1.ManagedFieldsEntry, changed bool) {
	taken := fieldpath.NewSet()
	for _, entry := range entries {
		if entry.Manager == fieldManager {
			taken = taken.Union(crdmodel.Owned(entry))
			changed = true
		}
	}
	var kept []metav1.ManagedFieldsEntry
	for _, entry := range entries {
		if entry.Manager == fieldManager {
			continue
		}
		owned := crdmodel.Owned(entry)
		fields := fieldpath.NewSet()
		for path := range owned.All() {
			if isClaim(path) {
				changed = true
			} else {
				fields.Insert(path)
			}
		}
		for path := range taken.All() {
			if owned.Has(claimOn(path)) {
				fields.Insert(path)
			}
		}
		kept = append(kept, withFields(entry, fields))
	}
	if len(kept) == 0 {
		kept = []metav1.ManagedFieldsEntry{{}} // The server takes an empty list for no change.
	}
	return kept, changed
}

// isHalfMoved reports whether a move was interrupted between its two writes.
func isHalfMoved(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		hasClaim := entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+claimPrefix+"."))
		return hasClaim || entry.Manager == fieldManager
	})
}
