package model

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// OldStoredVersions returns the versions, besides the storage version, in which objects may be stored.
func (d *Definition) OldStoredVersions() []string {
	versions := slices.Clone(d.Status.StoredVersions)
	if d.BuiltInMigrationFailed() {
		versions = d.VersionNames()
	}
	return slices.DeleteFunc(versions, func(name string) bool { return name == d.Storage().Name })
}

// TrimmedByOther names the field manager that last wrote status.storedVersions, if the list leaves out a version and
// nothing shows that a migration came first. The server's own additions to the list have no manager.
func (d *Definition) TrimmedByOther(ownManager string) string {
	if len(d.Status.StoredVersions) >= len(d.Spec.Versions) {
		return ""
	}
	condition := fieldpath.KeyByFields("type", string(apiextensionsv1.StorageMigrating))
	outcome := fieldpath.MakePathOrDie("status", "conditions", condition, "reason")
	storedVersions := fieldpath.MakePathOrDie("status", "storedVersions")
	for _, entry := range d.Metadata.ManagedFields {
		owned := Owned(entry)
		wroteList := entry.Subresource == "status" && owned.Has(storedVersions)
		reportedSuccess := d.builtInMigration() == MigrationSucceeded && owned.Has(outcome)
		// Had the built-in migrator failed, we would have rewritten the list when we replaced its condition.
		builtInBeforeUs := entry.Manager == builtInManager && d.OwnMigration() != nil
		migrated := entry.Manager == ownManager || reportedSuccess || builtInBeforeUs
		if wroteList && !migrated {
			return entry.Manager
		}
	}
	return ""
}
