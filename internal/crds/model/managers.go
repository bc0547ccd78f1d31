package model

import (
	"bytes"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Manager is a field manager, and the version that its managedFields entry names.
type Manager struct{ Name, Version string }

// ManagerOf returns who wrote an entry, and in which version.
func ManagerOf(entry metav1.ManagedFieldsEntry) Manager {
	return Manager{Name: entry.Manager, Version: schema.FromAPIVersionAndKind(entry.APIVersion, "").Version}
}

// ManagersOutside returns, once each, the managers of an object whose version is not among those kept.
// While there is one, a CRD with only those versions makes every server-side apply to the object fail.
func ManagersOutside(entries []metav1.ManagedFieldsEntry, kept ...string) (managers []Manager) {
	for _, entry := range entries {
		manager := ManagerOf(entry)
		if !slices.Contains(kept, manager.Version) && !slices.Contains(managers, manager) {
			managers = append(managers, manager)
		}
	}
	return managers
}

// Owned returns the fields of an entry.
func Owned(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	owned := fieldpath.NewSet()
	if entry.FieldsV1 != nil {
		_ = owned.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) // The server stores no entry that it cannot decode.
	}
	return owned
}

// Disown returns the entries without a manager's, and whether it had any. Each of its fields goes to every
// heir that has the field. The result is never empty, since the server takes an empty list for no change.
func Disown(
	entries []metav1.ManagedFieldsEntry, manager string, heirs []metav1.ManagedFieldsEntry,
) (kept []metav1.ManagedFieldsEntry, changed bool) {
	taken := fieldpath.NewSet()
	for _, entry := range entries {
		if entry.Manager == manager {
			taken = taken.Union(Owned(entry))
			changed = true
		} else {
			kept = append(kept, entry)
		}
	}
	for _, heir := range heirs {
		share := taken.Intersection(Owned(heir))
		if share.Empty() || heir.Manager == manager {
			continue
		}
		at := slices.IndexFunc(kept, func(entry metav1.ManagedFieldsEntry) bool { return sameManager(entry, heir) })
		if at < 0 {
			at = len(kept)
			kept = append(kept, heir)
		} else {
			share = share.Union(Owned(kept[at]))
		}
		raw, _ := share.ToJSON() // It was decoded from JSON.
		kept[at].FieldsV1 = metav1.NewFieldsV1(string(raw))
	}
	if len(kept) == 0 {
		kept = []metav1.ManagedFieldsEntry{{}}
	}
	return kept, changed
}

// sameManager reports whether the server takes two entries for one.
func sameManager(a, b metav1.ManagedFieldsEntry) bool {
	return a.Manager == b.Manager && a.Operation == b.Operation && a.Subresource == b.Subresource && a.APIVersion == b.APIVersion
}

// SpecOwnedBy reports whether a manager owns anything of the CRD but its status.
func (d *Definition) SpecOwnedBy(manager string) bool {
	return slices.ContainsFunc(d.Metadata.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == manager && entry.Subresource == ""
	})
}
