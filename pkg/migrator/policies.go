package migrator

// ManagedFieldsPolicy says which managedFields entries of a custom resource move to the storage version.
type ManagedFieldsPolicy string

const (
	// ManagedFieldsAuto moves entries whose version is gone and, where no
	// webhook converts, those whose version is unserved or about to be trimmed.
	ManagedFieldsAuto ManagedFieldsPolicy = "Auto"
	// ManagedFieldsRelabel moves all entries.
	ManagedFieldsRelabel ManagedFieldsPolicy = "Relabel"
	// ManagedFieldsKeep moves none, and fails an object rather than erase them.
	ManagedFieldsKeep ManagedFieldsPolicy = "Keep"
)

// MutationPolicy says whether admission may change an object during the write.
type MutationPolicy string

const (
	// MutationAuto refuses in the apps and batch groups, and allows elsewhere.
	MutationAuto MutationPolicy = "Auto"
	// MutationAllow writes, and names the objects that changed.
	MutationAllow MutationPolicy = "Allow"
	// MutationRefuse dry-runs each object first, and fails those that would change.
	MutationRefuse MutationPolicy = "Refuse"
)

// PruningPolicy says what happens to a custom resource whose write would drop a field.
type PruningPolicy string

const (
	// PruningAuto saves the whole object, names the fields, and writes it.
	PruningAuto PruningPolicy = "Auto"
	// PruningRefuse fails the object, and leaves it as it is.
	PruningRefuse PruningPolicy = "Refuse"
	// PruningAllow saves the whole object, names the fields, and writes it.
	PruningAllow PruningPolicy = "Allow"
)

// refuses is true by default for workloads, where a change starts a rollout.
func (p MutationPolicy) refuses(group string) bool {
	return p == MutationRefuse || p == MutationAuto && (group == "apps" || group == "batch")
}
