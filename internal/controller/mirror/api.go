// Package mirror serves the other StorageVersionMigration APIs. Each of their
// requests becomes a svm.dev migration, whose status is mirrored back.
package mirror

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// The names that --controllers takes.
const (
	BuiltinName = "builtin-api-controller"
	LegacyName  = "legacy-api-controller"
)

// API is a foreign StorageVersionMigration API.
type API struct {
	controller string
	group      string
	namePrefix string
	// legacy is a CRD, has no status.resourceVersion, and shows one condition at a time.
	legacy bool
}

// Builtin is Kubernetes' own API, in whichever version the cluster prefers.
func Builtin() API {
	return API{controller: BuiltinName, group: "storagemigration.k8s.io", namePrefix: "builtin-"}
}

// Legacy is kube-storage-version-migrator's API.
func Legacy() API {
	return API{controller: LegacyName, group: "migration.k8s.io", namePrefix: "legacy-", legacy: true}
}

func (a API) resource() schema.GroupResource {
	return schema.GroupResource{Group: a.group, Resource: svmv1.Plural}
}

// LogBuiltinHint says how to turn the built-in API's controller on, if the
// cluster serves that API. Call it when the controller is off.
func LogBuiltinHint(ctx context.Context, discovery *catalog.Catalog) {
	served, err := discovery.Lookup(ctx, Builtin().resource().WithVersion(""))
	if err != nil {
		return
	}
	klog.FromContext(ctx).Info("The cluster serves Kubernetes' own StorageVersionMigration API, whose requests this process ignores. "+
		"To serve them, pass --controllers=*,"+BuiltinName+" here, "+
		"and --controllers=*,-storage-version-migrator-controller to kube-controller-manager",
		"api", served.GVR.GroupVersion().String())
}
