package migration

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// inheritedCheckpoint returns where a retry starts, or why it cannot be one. earlier is nil if it does not exist.
func inheritedCheckpoint(retry, earlier *svmv1.StorageVersionMigration) (string, error) {
	refuse := func(why string) (string, error) {
		return "", fmt.Errorf("spec.retryOf names migration %q, which %s; create one without retryOf to start over", retry.Spec.RetryOf, why)
	}
	switch {
	case earlier == nil:
		return refuse("does not exist")
	case earlier.Status.Phase != svmv1.PhaseFailed:
		return refuse("has not failed")
	case storeOf(earlier) != storeOf(retry):
		return refuse("is for another resource, " + earlier.Spec.Resource.GroupResource().String())
	case !sets.New(earlier.Spec.Namespaces...).Equal(sets.New(retry.Spec.Namespaces...)):
		return refuse("has other namespaces")
	case earlier.Spec.DryRun != retry.Spec.DryRun:
		return refuse("differs in dryRun")
	case ptr.Deref(earlier.Spec.Encryption, svmv1.Encryption{}) != ptr.Deref(retry.Spec.Encryption, svmv1.Encryption{}):
		return "", nil // what was finished then may not be finished now
	}
	return earlier.Status.Checkpoint, nil
}
