package crd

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
		if manager := ManagerOf(entry); !slices.Contains(kept, manager.Version) && !slices.Contains(managers, manager) {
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
