package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// StorageVersionMigrationStatus is the progress and the result of a migration.
type StorageVersionMigrationStatus struct {
	// ObservedGeneration is the generation last acted on, and -1 before that.
	// +kubebuilder:default=-1
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// Phase sums up the conditions.
	// +optional
	Phase Phase `json:"phase,omitempty"`

	// BlockedBy says in a word or two why the migration waits, has failed, or has left the CRD's storedVersions untrimmed.
	// It is empty for a wait that ends by itself.
	// +optional
	BlockedBy string `json:"blockedBy,omitempty"`

	// ResourceVersion is that of the first list. Whatever was written after it is in the new form.
	// +optional
	ResourceVersion string `json:"resourceVersion,omitempty"`

	// Progress is the number of objects done and the total, as "done/total".
	// +optional
	Progress string `json:"progress,omitempty"`

	// Counts has the number of objects by outcome.
	// +optional
	Counts Counts `json:"counts"`

	// Failures has the first 50 objects that could not be written.
	// +kubebuilder:validation:MaxItems=50
	// +listType=atomic
	// +optional
	Failures []ObjectReport `json:"failures,omitempty"`

	// Findings has the first 50 objects for each of the reasons Mutated, Pruned, OldVersionInUse and, in a dry run, Relabelled.
	// +kubebuilder:validation:MaxItems=200
	// +listType=atomic
	// +optional
	Findings []ObjectReport `json:"findings,omitempty"`

	// Backup says where the originals of the objects that lost a value are saved.
	// +optional
	Backup string `json:"backup,omitempty"`

	// PruningUnseen means that a dry run could not see all that a write drops, so that counts.pruned is a lower bound.
	// +optional
	PruningUnseen bool `json:"pruningUnseen,omitempty"`

	// Warnings are worth reading, but do not withhold success.
	// +listType=atomic
	// +optional
	Warnings []string `json:"warnings,omitempty"`

	// Assurance says how much proof there is for a success.
	// +optional
	Assurance Assurance `json:"assurance,omitempty"`

	// AssuranceMessage says what was checked, and what was missing for Verified.
	// +optional
	AssuranceMessage string `json:"assuranceMessage,omitempty"`

	// WriteKeyProof records which key the API servers were seen to write, for kubectl svm verify. It is opaque.
	// +optional
	WriteKeyProof string `json:"writeKeyProof,omitempty"`

	// ServerFingerprint is opaque. It says which keys and version the API servers were on at the success, and so for how long that holds.
	// +kubebuilder:validation:MaxLength=8192
	// +optional
	ServerFingerprint string `json:"serverFingerprint,omitempty"`

	// ExpectedGrowthBytes estimates how much etcd grows until it is compacted. It is absent when unknown.
	// +optional
	ExpectedGrowthBytes int64 `json:"expectedGrowthBytes,omitempty"`

	// Checkpoint is where the work carries on from. It is opaque.
	// +optional
	Checkpoint string `json:"checkpoint,omitempty"`

	// StartTime is when the work began.
	// +optional
	StartTime *metav1.Time `json:"startTime,omitempty"`

	// CompletionTime is when the migration succeeded or failed.
	// +optional
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`

	// EstimatedCompletionTime follows from the rate so far.
	// +optional
	EstimatedCompletionTime *metav1.Time `json:"estimatedCompletionTime,omitempty"`

	// Conditions are Running, Succeeded and Failed, and for kstatus Ready, Reconciling and Stalled.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Counts has the number of objects by outcome. At the end,
// total = rewritten + current + superseded + deleted + failed.
type Counts struct {
	// Total is the number of objects found.
	// +optional
	Total int64 `json:"total"`
	// Rewritten objects were stored again by this migration.
	// +optional
	Rewritten int64 `json:"rewritten"`
	// Current objects needed no change. In a dry run, these are the objects whose write would be accepted.
	// +optional
	Current int64 `json:"current"`
	// Superseded objects were written by someone else since they were listed, or by this migration just before a crash or a lost reply.
	// +optional
	Superseded int64 `json:"superseded"`
	// Deleted objects were gone before their write.
	// +optional
	Deleted int64 `json:"deleted"`
	// Failed objects may still be stale.
	// +optional
	Failed int64 `json:"failed"`
	// Mutated objects were changed by admission during the write, or would be.
	// +optional
	Mutated int64 `json:"mutated"`
	// Relabelled objects had managedFields entries moved to the storage version, or would have.
	// +optional
	Relabelled int64 `json:"relabelled,omitempty"`
	// Pruned objects lost fields after they were saved, or would.
	// +optional
	Pruned int64 `json:"pruned,omitempty"`
}

// ObjectReport says something about one object.
type ObjectReport struct {
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// +optional
	Name    string `json:"name"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Phase sums up a migration's conditions.
// +kubebuilder:validation:Enum=Pending;Running;Suspended;Succeeded;Failed
type Phase string

// The phases. Succeeded and Failed are final.
const (
	PhasePending   Phase = "Pending"
	PhaseRunning   Phase = "Running"
	PhaseSuspended Phase = "Suspended"
	PhaseSucceeded Phase = "Succeeded"
	PhaseFailed    Phase = "Failed"
)

// Finished reports whether the phase is final.
func (p Phase) Finished() bool { return p == PhaseSucceeded || p == PhaseFailed }

// Assurance says how much proof there is for a success.
// +kubebuilder:validation:Enum=Verified;Agreed;Assumed
type Assurance string

const (
	// AssuranceVerified means that every live API server writes the target, and that a count found nothing stale.
	AssuranceVerified Assurance = "Verified"
	// AssuranceAgreed means that every live API server was seen on the same target before and after.
	AssuranceAgreed Assurance = "Agreed"
	// AssuranceAssumed means that every object was written, but the servers could not be checked.
	AssuranceAssumed Assurance = "Assumed"
)
