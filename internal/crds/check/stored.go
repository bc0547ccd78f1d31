package check

import (
	"cmp"
	"context"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
)

// Stored is the state of one CRD's objects.
type Stored struct {
	Name           string
	StorageVersion string
	OldVersions    []string
	Objects        int
	OldManagers    []OldManager
	// Error says why the objects could not be listed.
	Error string
	// LostVersion is the version that the CRD lacks, if objects that are stored in it are the cause.
	LostVersion string
	// BuiltInMigrationFailed means that OldVersions has every other version, whatever status.storedVersions says.
	BuiltInMigrationFailed bool
	// TrimmedBy is who took versions out of that list, unless a migration did.
	TrimmedBy string
	// BeingDeleted means that the API server deletes every object as soon as it can list them.
	BeingDeleted bool

	// noWebhook means that the list failed for want of a connection to the conversion webhook.
	noWebhook bool
	// untrusted means that the API server does not accept that webhook's certificate.
	untrusted  bool
	definition crdmodel.Definition
}

// OldManager is a field manager whose last write used a version older than the storage version, or one that is not served.
type OldManager struct {
	Manager string
	Version string
	Objects int
	// Removed means that the CRD lacks the version, so that applies to these objects fail.
	Removed bool
}

// Resource returns the CRD's resource, without a version.
func (s Stored) Resource() schema.GroupVersionResource { return s.definition.Resource("") }

// Namespaced reports whether the objects are in namespaces.
func (s Stored) Namespaced() bool { return s.definition.Spec.Scope == apiextensionsv1.NamespaceScoped }

// NeedsMigration reports whether objects may be stored in an old version, or name a version that is gone.
func (s Stored) NeedsMigration() bool {
	return len(s.OldVersions) > 0 || slices.ContainsFunc(s.OldManagers, func(m OldManager) bool { return m.Removed })
}

// Status returns the state of the named CRDs, or of all. Of the objects, it reads only metadata.
func (c *Cluster) Status(ctx context.Context, names ...string) ([]Stored, error) {
	var all []*crdmodel.Definition
	err := each(ctx, c.clients.CRDs.List, func(crd *crdmodel.CRD) {
		if len(names) > 0 && !slices.Contains(names, crd.Name) {
			return
		}
		// These entries show who has trimmed status.storedVersions, and whether a run of ours was interrupted.
		kept := slices.DeleteFunc(crd.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Subresource == "" && entry.Manager != writer.FieldManager
		})
		crdmodel.Strip(crd)
		crd.ManagedFields = kept
		all = append(all, crdmodel.From(crd))
	})
	if err != nil {
		return nil, err
	}
	return concurrently(ctx, all, func(crd *crdmodel.Definition) (Stored, error) { return c.readStored(ctx, crd), nil })
}

// HasGoneManagers reports whether any object of a CRD has a managedFields entry in a version that the CRD lacks.
func (c *Cluster) HasGoneManagers(ctx context.Context, crd *crdmodel.Definition) (found bool, err error) {
	versions := crd.VersionNames()
	err = c.eachMetadata(ctx, crd.Resource(crd.ReadVersion()), func(object *metav1.PartialObjectMetadata) {
		found = found || len(crdmodel.ManagersOutside(object.ManagedFields, versions...)) > 0
	})
	return found && err == nil, err
}

func (c *Cluster) readStored(ctx context.Context, crd *crdmodel.Definition) Stored {
	objects := 0
	managers := objectsByManager{}
	err := errNotServed
	if crd.ReadVersion() != "" {
		err = c.eachMetadata(ctx, crd.Resource(crd.ReadVersion()), func(object *metav1.PartialObjectMetadata) {
			objects++
			managers.add(object.ManagedFields)
		})
	}
	stored := judgeStored(crd, objects, managers)
	if err != nil {
		stored.Error = apierror.Message(err)
		stored.LostVersion = lostVersion(err)
		stored.noWebhook = isWebhookGone(err)
		stored.untrusted = isWebhookUntrusted(err)
	}
	return stored
}

// objectsByManager counts the objects that each manager wrote in each version.
type objectsByManager map[crdmodel.Manager]int

func (o objectsByManager) add(entries []metav1.ManagedFieldsEntry) {
	for _, manager := range crdmodel.ManagersOutside(entries) {
		o[manager]++
	}
}

// judgeStored returns the state of a CRD that has so many objects, written by these managers.
func judgeStored(crd *crdmodel.Definition, objects int, managers objectsByManager) Stored {
	stored := Stored{
		Name:                   crd.Metadata.Name,
		StorageVersion:         crd.Storage().Name,
		OldVersions:            crd.OldStoredVersions(),
		Objects:                objects,
		BuiltInMigrationFailed: crd.BuiltInMigrationFailed() && len(crd.OldStoredVersions()) > 0,
		TrimmedBy:              crd.TrimmedByOther(writer.FieldManager),
		BeingDeleted:           crd.Metadata.DeletionTimestamp != nil,
		definition:             *crd,
	}
	for manager, count := range managers {
		older := version.CompareKubeAwareVersionStrings(manager.Version, stored.StorageVersion) < 0
		if older || !crd.Serves(manager.Version) {
			stored.OldManagers = append(stored.OldManagers, OldManager{
				Manager: manager.Name,
				Version: manager.Version,
				Objects: count,
				Removed: !crd.Has(manager.Version),
			})
		}
	}
	slices.SortFunc(stored.OldManagers, func(a, b OldManager) int {
		return cmp.Or(cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Version, b.Version))
	})
	return stored
}
