package svmclient

import (
	"k8s.io/apimachinery/pkg/api/meta"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// State returns what a migration is doing, or how it ended. Both are empty until the controller has seen it.
func State(status svmv1.StorageVersionMigrationStatus) (reason, message string) {
	if ready := meta.FindStatusCondition(status.Conditions, svmv1.ConditionReady); ready != nil {
		return ready.Reason, ready.Message
	}
	return "", ""
}
