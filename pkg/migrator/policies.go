package migrator

import "github.com/svm-controller/svm-controller/internal/crd"

// ManagedFieldsPolicy says which managedFields entries of a custom resource move to the storage version.
type ManagedFieldsPolicy string

const (
	// ManagedFieldsAuto moves entries whose version is gone, unserved or about to be trimmed.
	ManagedFieldsAuto ManagedFieldsPolicy = "Auto"
	// ManagedFieldsRelabel moves all entries.
	ManagedFieldsRelabel ManagedFieldsPolicy = "Relabel"
	// ManagedFieldsKeep moves none, and fails an object rather than erase them.
	ManagedFieldsKeep ManagedFieldsPolicy = "Keep"
)

// MutationPolicy says whether admission may change an object during the write.
type MutationPolicy string

const (
	// MutationAuto fails an object that would change outside its metadata. In the apps and batch groups it is MutationRefuse.
	MutationAuto MutationPolicy = "Auto"
	// MutationAllow saves an object that would change outside its metadata, writes it, and names the fields.
	MutationAllow MutationPolicy = "Allow"
	// MutationRefuse dry-runs each object first, and fails those that would change.
	MutationRefuse MutationPolicy = "Refuse"
)

// PruningPolicy says what happens to a custom resource whose write would drop a field.
type PruningPolicy string

const (
	// PruningAuto is PruningRefuse, unless the CRD has the annotation svm.dev/pruning: Allow.
	PruningAuto PruningPolicy = "Auto"
	// PruningRefuse fails the object, and leaves it as it is.
	PruningRefuse PruningPolicy = "Refuse"
	// PruningAllow saves the whole object, names the fields, and writes it.
	PruningAllow PruningPolicy = "Allow"
)

// allows reports whether the objects of a CRD, which may be nil, may lose values.
func (p PruningPolicy) allows(definition *crd.Definition) bool {
	return p == PruningAllow || p == PruningAuto && definition != nil && definition.AllowsPruning()
}

// refuses is true by default for workloads, where a change starts a rollout.
func (p MutationPolicy) refuses(group string) bool {
	return p == MutationRefuse || p == MutationAuto && (group == "apps" || group == "batch")
}
