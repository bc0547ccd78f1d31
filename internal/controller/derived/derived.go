// Package derived names, creates and deletes the migrations that controllers ask for.
package derived

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// CreatedByLabel holds the name of the controller that created a migration.
const CreatedByLabel = "svm.dev/created-by"

// DigestLength is the length of a Digest.
const DigestLength = 16

// Digest returns a short, stable stand-in for its arguments.
func Digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:])[:DigestLength]
}

// Name returns as much of hint as fits in 63 characters, then a digest of
// identity. Asking twice under one name cannot create two migrations.
func Name(hint string, identity ...string) string {
	hint = hint[:min(len(hint), validation.DNS1123LabelMaxLength-DigestLength-1)]
	return strings.TrimRight(hint, "-.") + "-" + Digest(identity...)
}

// Create creates a migration, unless it exists already.
func Create(ctx context.Context, client *svmclient.Client, migration *svmv1.StorageVersionMigration) error {
	_, err := client.Create(ctx, migration, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("creating migration %s: %w", migration.Name, err)
	}
	resource := migration.Spec.Resource.GroupResource().String()
	klog.FromContext(ctx).Info("Created a migration", "migration", migration.Name, "resource", resource)
	return nil
}

// Delete deletes a migration, which stops its work. A newer one of the same name is spared.
func Delete(ctx context.Context, client *svmclient.Client, migration *svmv1.StorageVersionMigration) error {
	err := client.Delete(ctx, migration.Name, *metav1.NewPreconditionDeleteOptions(string(migration.UID)))
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("deleting migration %s: %w", migration.Name, err)
	}
	klog.FromContext(ctx).V(2).Info("Deleted a migration", "migration", migration.Name)
	return nil
}

// CreatedBy returns the cached migrations that carry a controller's label. They must not be modified.
func CreatedBy(migrations cache.Store, controller string) []*svmv1.StorageVersionMigration {
	var found []*svmv1.StorageVersionMigration
	for _, object := range migrations.List() {
		migration, ok := object.(*svmv1.StorageVersionMigration)
		if ok && migration.Labels[CreatedByLabel] == controller {
			found = append(found, migration)
		}
	}
	return found
}
