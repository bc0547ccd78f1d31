package trigger

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/controller/derived"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

const causeLabel = "svm.dev/cause"

func migrationName(resource, nonce string) string {
	return derived.Name("auto-"+resource, resource, nonce)
}

func newMigration(resource string, current attempt) *svmv1.StorageVersionMigration {
	parsed := schema.ParseGroupResource(resource)
	migration := &svmv1.StorageVersionMigration{
		ObjectMeta: metav1.ObjectMeta{
			Name:   current.Migration,
			Labels: map[string]string{derived.CreatedByLabel: Name, causeLabel: string(current.Cause)},
		},
		Spec: svmv1.StorageVersionMigrationSpec{
			Resource: svmv1.Resource{Group: parsed.Group, Resource: parsed.Resource},
			Pace:     svmv1.PaceGentle,
		},
	}
	if current.Key != (svmv1.Encryption{}) {
		migration.Spec.Encryption = &current.Key
	}
	return migration
}

// isOwn is false for a user's copy of an automatic migration, which has its label but another name.
func isOwn(migration *svmv1.StorageVersionMigration) bool {
	name := migrationName(resourceOf(migration), "")
	stem := len(name) - derived.DigestLength
	namedByUs := len(migration.Name) == len(name) && migration.Name[:stem] == name[:stem]
	return namedByUs && migration.Labels[derived.CreatedByLabel] == Name && migration.Spec.RetryOf == ""
}

func resourceOf(migration *svmv1.StorageVersionMigration) string {
	return migration.Spec.Resource.GroupResource().String()
}

func finishedAt(migration *svmv1.StorageVersionMigration) time.Time {
	return cmp.Or(migration.Status.CompletionTime, &migration.CreationTimestamp).Time
}
