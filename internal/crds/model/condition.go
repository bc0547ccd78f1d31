package model

import (
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The reasons of the condition StorageMigrating. All but the last are those of kube-controller-manager's migrator.
const (
	MigrationRunning   = "MigrationRunning"
	MigrationSucceeded = "MigrationSucceeded"
	MigrationFailed    = "MigrationFailed"
	MigrationStopped   = "MigrationStopped"
)

const (
	builtInManager = "migration-runner-controller"
	// ownMessage tells our condition from the built-in migrator's, even where managedFields are not at hand.
	ownMessage = "svm-controller: "
	// ownFailure ends the message of ours. Any other failure may have trimmed, even under a message that we left.
	ownFailure = ", and the stored versions are as they were"
)

// Condition is one of a CRD's.
type Condition = apiextensionsv1.CustomResourceDefinitionCondition

func isStorageMigrating(condition Condition) bool {
	return condition.Type == apiextensionsv1.StorageMigrating
}

func (d *Definition) storageMigrating() Condition {
	if i := slices.IndexFunc(d.Status.Conditions, isStorageMigrating); i >= 0 {
		return d.Status.Conditions[i]
	}
	return Condition{}
}

// OwnMigration returns the condition StorageMigrating, if it is we who set it.
func (d *Definition) OwnMigration() *Condition {
	condition := d.storageMigrating()
	if strings.HasPrefix(condition.Message, ownMessage) && (condition.Reason != MigrationFailed || strings.HasSuffix(condition.Message, ownFailure)) {
		return &condition
	}
	return nil
}

func (d *Definition) builtInMigration() (reason string) {
	if d.OwnMigration() != nil {
		return ""
	}
	return d.storageMigrating().Reason
}

// BuiltInMigrationFailed reports whether kube-controller-manager's migrator failed. It trims status.storedVersions even then.
func (d *Definition) BuiltInMigrationFailed() bool { return d.builtInMigration() == MigrationFailed }

// BuiltInMigrationRuns means that the condition must be left alone: that migrator decides by its observedGeneration whether to trim.
func (d *Definition) BuiltInMigrationRuns() bool { return d.builtInMigration() == MigrationRunning }

// ConditionPatch returns a merge patch for the status of this very CRD, which sets StorageMigrating.
// If that was all that showed status.storedVersions to be wrong, it also puts the list right.
func (d *Definition) ConditionPatch(reason, message string, now time.Time) []byte {
	next := status{StoredVersions: d.Status.StoredVersions, Conditions: d.conditionsWith(reason, message, now)}
	if d.BuiltInMigrationFailed() {
		next.StoredVersions = d.VersionNames()
	}
	return d.statusPatch(next)
}

func (d *Definition) conditionsWith(reason, message string, now time.Time) []Condition {
	condition := Condition{
		Type: apiextensionsv1.StorageMigrating, Status: apiextensionsv1.ConditionFalse, Reason: reason, Message: ownMessage + message,
		LastTransitionTime: metav1.NewTime(now), ObservedGeneration: d.Metadata.Generation,
	}
	switch reason {
	case MigrationRunning:
		condition.Status = apiextensionsv1.ConditionTrue
	case MigrationFailed:
		condition.Message += ownFailure
	}
	return append(slices.DeleteFunc(slices.Clone(d.Status.Conditions), isStorageMigrating), condition)
}
