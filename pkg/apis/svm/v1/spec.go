package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// StorageVersionMigration asks for every object of a resource to be written
// again, so that etcd holds it in the current version and under the current key.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=svm
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Resource,type=string,JSONPath=`.spec.resource.resource`
// +kubebuilder:printcolumn:name=Group,type=string,JSONPath=`.spec.resource.group`,priority=1
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Progress,type=string,JSONPath=`.status.progress`
// +kubebuilder:printcolumn:name=Failed,type=integer,JSONPath=`.status.counts.failed`
// +kubebuilder:printcolumn:name=Assurance,type=string,JSONPath=`.status.assurance`,priority=1
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Blocked-By,type=string,JSONPath=`.status.blockedBy`
type StorageVersionMigration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec StorageVersionMigrationSpec `json:"spec"`
	// +kubebuilder:default={"observedGeneration":-1}
	// +optional
	Status StorageVersionMigrationStatus `json:"status,omitzero"`
}

// StorageVersionMigrationList is a list of migrations.
//
// +kubebuilder:object:root=true
type StorageVersionMigrationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []StorageVersionMigration `json:"items"`
}

// The rules below treat an absent field and its zero value alike, so that a
// client which drops empty fields can still change suspend and maxQPS.

// StorageVersionMigrationSpec says what to migrate. Only suspend and maxQPS can be changed.
//
// +kubebuilder:validation:XValidation:rule="self.resource.resource == oldSelf.resource.resource && self.resource.group == oldSelf.resource.group && (has(self.resource.version) ? self.resource.version : \"\") == (has(oldSelf.resource.version) ? oldSelf.resource.version : \"\")",message="resource is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.namespaces) ? self.namespaces : []) == (has(oldSelf.namespaces) ? oldSelf.namespaces : [])",message="namespaces is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.storageVersion) ? self.storageVersion : \"\") == (has(oldSelf.storageVersion) ? oldSelf.storageVersion : \"\")",message="storageVersion is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.dryRun) ? self.dryRun : false) == (has(oldSelf.dryRun) ? oldSelf.dryRun : false)",message="dryRun is immutable"
// +kubebuilder:validation:XValidation:rule="self.managedFields == oldSelf.managedFields",message="managedFields is immutable"
// +kubebuilder:validation:XValidation:rule="self.mutation == oldSelf.mutation",message="mutation is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.pruning) ? self.pruning : \"Auto\") == (has(oldSelf.pruning) ? oldSelf.pruning : \"Auto\")",message="pruning is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.pace) ? self.pace : \"Fast\") == (has(oldSelf.pace) ? oldSelf.pace : \"Fast\")",message="pace is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.subresource) ? self.subresource : \"\") == (has(oldSelf.subresource) ? oldSelf.subresource : \"\")",message="subresource is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.retryOf) ? self.retryOf : \"\") == (has(oldSelf.retryOf) ? oldSelf.retryOf : \"\")",message="retryOf is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.encryption) && has(self.encryption.keyName) ? self.encryption.keyName : \"\") == (has(oldSelf.encryption) && has(oldSelf.encryption.keyName) ? oldSelf.encryption.keyName : \"\")",message="encryption is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.encryption) && has(self.encryption.provider) ? self.encryption.provider : \"\") == (has(oldSelf.encryption) && has(oldSelf.encryption.provider) ? oldSelf.encryption.provider : \"\")",message="encryption is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.encryption) && has(self.encryption.kmsKeyID) ? self.encryption.kmsKeyID : \"\") == (has(oldSelf.encryption) && has(oldSelf.encryption.kmsKeyID) ? oldSelf.encryption.kmsKeyID : \"\")",message="encryption is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.encryption) && has(self.encryption.configHash) ? self.encryption.configHash : \"\") == (has(oldSelf.encryption) && has(oldSelf.encryption.configHash) ? oldSelf.encryption.configHash : \"\")",message="encryption is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.encryption) && has(self.encryption.allowConfigMismatch) && self.encryption.allowConfigMismatch) == (has(oldSelf.encryption) && has(oldSelf.encryption.allowConfigMismatch) && oldSelf.encryption.allowConfigMismatch)",message="encryption is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.minAssurance) ? self.minAssurance : \"Agreed\") == (has(oldSelf.minAssurance) ? oldSelf.minAssurance : \"Agreed\")",message="minAssurance is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.activeDeadlineSeconds) ? self.activeDeadlineSeconds : -1) == (has(oldSelf.activeDeadlineSeconds) ? oldSelf.activeDeadlineSeconds : -1)",message="activeDeadlineSeconds is immutable"
// +kubebuilder:validation:XValidation:rule="(has(self.ttlSecondsAfterFinished) ? self.ttlSecondsAfterFinished : -1) == (has(oldSelf.ttlSecondsAfterFinished) ? oldSelf.ttlSecondsAfterFinished : -1)",message="ttlSecondsAfterFinished is immutable"
type StorageVersionMigrationSpec struct {
	// Resource is the resource whose objects are written again.
	Resource Resource `json:"resource"`

	// StorageVersion is the version that a CRD is expected to store. The migration waits until
	// the CRD exists and does, so that it can be applied before the CRD. Other migrations of the resource run meanwhile.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^([a-z]([-a-z0-9]*[a-z0-9])?)?$`
	// +optional
	StorageVersion string `json:"storageVersion,omitempty"`

	// Namespaces limits the migration to these namespaces, at most 1,000. A limited migration
	// never trims a CRD's status.storedVersions.
	// +kubebuilder:validation:MaxItems=1000
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +listType=atomic
	// +optional
	Namespaces []string `json:"namespaces,omitempty"`

	// DryRun reports what a migration would do, and writes nothing.
	// +optional
	DryRun bool `json:"dryRun,omitempty"`

	// Suspend stops the work. It carries on from its checkpoint when this is cleared.
	// +optional
	Suspend bool `json:"suspend,omitempty"`

	// MaxQPS limits this migration's requests a second. 0 leaves only the controller's limit.
	// +kubebuilder:validation:Minimum=0
	// +optional
	MaxQPS int32 `json:"maxQPS,omitempty"`

	// Pace Gentle gives up some rate to keep other clients' latency low. It defaults to Fast.
	// +optional
	Pace Pace `json:"pace,omitempty"`

	// ManagedFields says what happens to managedFields entries that name an old version.
	// +kubebuilder:default=Auto
	// +optional
	ManagedFields ManagedFieldsPolicy `json:"managedFields,omitempty"`

	// Mutation says whether admission may change an object during the write. Auto fails an object
	// that would change outside its metadata, Refuse one that would change at all, and Allow saves it and writes.
	// +kubebuilder:default=Auto
	// +optional
	Mutation MutationPolicy `json:"mutation,omitempty"`

	// Pruning says what happens to a custom resource whose write would drop a value. Allow saves it and writes.
	// Refuse fails it. So does Auto, the default, unless the CRD has the annotation svm.dev/pruning: Allow.
	// +optional
	Pruning PruningPolicy `json:"pruning,omitempty"`

	// Subresource "status" writes through /status, which gets past webhooks that
	// match only the main resource.
	// +kubebuilder:validation:Enum="";status
	// +optional
	Subresource string `json:"subresource,omitempty"`

	// RetryOf names a failed migration whose finished work is not done again.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	RetryOf string `json:"retryOf,omitempty"`

	// Encryption is what the API servers are expected to write. The migration waits until they do.
	// +optional
	Encryption *Encryption `json:"encryption,omitempty"`

	// MinAssurance fails the migration, and trims nothing, rather than let it succeed with less. It defaults to the
	// controller's --default-min-assurance, which is Agreed.
	// +optional
	MinAssurance Assurance `json:"minAssurance,omitempty"`

	// ActiveDeadlineSeconds fails the migration when it has not finished in this time, its time in the queue included.
	// As with a Job, suspending resets it.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	// +optional
	ActiveDeadlineSeconds *int64 `json:"activeDeadlineSeconds,omitempty"`

	// TTLSecondsAfterFinished deletes this request that long after it has finished.
	// +kubebuilder:validation:Minimum=0
	// +optional
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`
}

// Resource names an API resource.
type Resource struct {
	// Group is the API group, empty for the core group.
	// +kubebuilder:default=""
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^([A-Za-z0-9][-.A-Za-z0-9]*)?$`
	// +optional
	Group string `json:"group"`

	// Version must be served if it is given. It does not choose the storage version.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[-A-Za-z0-9]*$`
	// +optional
	Version string `json:"version,omitempty"`

	// Resource is the plural name, such as secrets.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][-.A-Za-z0-9]*$`
	Resource string `json:"resource"`
}

// GroupResource returns the resource without its version.
func (r Resource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Resource}
}

// Encryption states what the API servers are expected to write. Any field may be given.
type Encryption struct {
	// KeyName is the write key's name in the EncryptionConfiguration, or "identity" for no encryption.
	// +kubebuilder:validation:MaxLength=253
	// +optional
	KeyName string `json:"keyName,omitempty"`

	// Provider tells apart keys of one name under different providers.
	// +kubebuilder:validation:Enum="";aescbc;aesgcm;secretbox;kms;identity
	// +optional
	Provider string `json:"provider,omitempty"`

	// KMSKeyID is the key ID that the KMS v2 plugin reports.
	// +kubebuilder:validation:MaxLength=1024
	// +optional
	KMSKeyID string `json:"kmsKeyID,omitempty"`

	// ConfigHash is the SHA-256 of the EncryptionConfiguration file, in hex, with or without "sha256:".
	// It needs Kubernetes 1.34, and a named key outweighs it.
	// +kubebuilder:validation:MaxLength=71
	// +kubebuilder:validation:Pattern=`^((sha256:)?[0-9a-fA-F]{64})?$`
	// +optional
	ConfigHash string `json:"configHash,omitempty"`

	// AllowConfigMismatch goes on although the API servers have loaded different files.
	// +optional
	AllowConfigMismatch bool `json:"allowConfigMismatch,omitempty"`
}

// ManagedFieldsPolicy says which managedFields entries of a custom resource move to the storage version.
// +kubebuilder:validation:Enum=Auto;Relabel;Keep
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
// +kubebuilder:validation:Enum=Auto;Allow;Refuse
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
// +kubebuilder:validation:Enum=Auto;Refuse;Allow
type PruningPolicy string

const (
	// PruningAuto is PruningRefuse, unless the CRD has the annotation svm.dev/pruning: Allow.
	PruningAuto PruningPolicy = "Auto"
	// PruningRefuse fails the object, and leaves it as it is.
	PruningRefuse PruningPolicy = "Refuse"
	// PruningAllow saves the whole object, names the fields, and writes it.
	PruningAllow PruningPolicy = "Allow"
)

// Pace says how much of the API server a migration takes.
// +kubebuilder:validation:Enum=Fast;Gentle
type Pace string

const (
	// PaceFast keeps the API server busy.
	PaceFast Pace = "Fast"
	// PaceGentle gives up some rate to keep other clients' latency low.
	PaceGentle Pace = "Gentle"
)
