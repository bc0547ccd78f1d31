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
	// ownFailure ends the message of our own failures. The built-in migrator can fail, trim, and leave our message in place.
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
	othersFailure := condition.Reason == MigrationFailed && !strings.HasSuffix(condition.Message, ownFailure)
	if strings.HasPrefix(condition.Message, ownMessage) && !othersFailure {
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

// BuiltInMigrationRuns reports whether kube-controller-manager's migrator is at work. The condition must then be
// left alone, since that migrator decides by its observedGeneration whether to trim.
func (d *Definition) BuiltInMigrationRuns() bool { return d.builtInMigration() == MigrationRunning }

// ConditionPatch returns a merge patch for the status of this very CRD, which sets StorageMigrating.
// If it replaces the built-in migrator's failure, the only sign that status.storedVersions is wrong, it fills that list too.
func (d *Definition) ConditionPatch(reason, message string, now time.Time) []byte {
	next := status{StoredVersions: d.Status.StoredVersions, Conditions: d.conditionsWith(reason, message, now)}
	if d.BuiltInMigrationFailed() {
		next.StoredVersions = d.VersionNames()
	}
	return d.statusPatch(next)
}

func (d *Definition) conditionsWith(reason, message string, now time.Time) []Condition {
	condition := Condition{
		Type:               apiextensionsv1.StorageMigrating,
		Status:             apiextensionsv1.ConditionFalse,
		Reason:             reason,
		Message:            ownMessage + message,
		LastTransitionTime: metav1.NewTime(now),
		ObservedGeneration: d.Metadata.Generation,
	}
	switch reason {
	case MigrationRunning:
		condition.Status = apiextensionsv1.ConditionTrue
	case MigrationFailed:
		condition.Message += ownFailure
	}
	return append(slices.DeleteFunc(slices.Clone(d.Status.Conditions), isStorageMigrating), condition)
}
