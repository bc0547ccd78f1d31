package migrator

import (
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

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
func (p PruningPolicy) allows(definition *crdmodel.Definition) bool {
	return p == PruningAllow || p == PruningAuto && definition != nil && definition.AllowsPruning()
}

// gate returns the harms that a request allows a write to do.
func (r Request) gate(t target) verdict.Gate {
	var allowed []verdict.Kind
	if r.Pruning.allows(t.crd) {
		allowed = append(allowed, writer.KindValueLost)
	}
	// In a workload even a change of metadata can start a rollout.
	workload := t.resource.GVR.Group == "apps" || t.resource.GVR.Group == "batch"
	switch {
	case r.Mutation == MutationAllow:
		allowed = append(allowed, writer.KindMutated, writer.KindMetadataMutated)
	case r.Mutation == MutationAuto && !workload:
		allowed = append(allowed, writer.KindMetadataMutated)
	}
	return verdict.Gate{Allowed: allowed}
}
