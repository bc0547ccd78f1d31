package check

import (
	"cmp"
	"regexp"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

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
	Error          string // Why the objects could not be listed.
	LostVersion    string // The version that the CRD lacks, if objects that are stored in it are the cause.
	// BuiltInMigrationFailed means that OldVersions has every other version, whatever status.storedVersions says.
	BuiltInMigrationFailed bool
	// TrimmedBy is who took versions out of that list, unless a migration did.
	TrimmedBy string
	// BeingDeleted means that the API server deletes every object as soon as it can list them.
	BeingDeleted bool

	// noWebhook means that the list failed for want of a connection to the conversion webhook.
	noWebhook  bool
	definition crdmodel.Definition
}

// OldManager is a field manager whose last write used a version older than the storage version, or no longer served.
type OldManager struct {
	Manager string
	Version string
	Objects int
	Removed bool // The CRD no longer has the version, so applies to these objects fail.
}

// Resource returns the CRD's resource, without a version.
func (s Stored) Resource() schema.GroupVersionResource { return s.definition.Resource("") }

// Namespaced reports whether the objects are in namespaces.
func (s Stored) Namespaced() bool { return s.definition.Spec.Scope == apiextensionsv1.NamespaceScoped }

// NeedsMigration reports whether objects may be stored in an old version, or name a version that is gone.
func (s Stored) NeedsMigration() bool {
	return len(s.OldVersions) > 0 || slices.ContainsFunc(s.OldManagers, func(m OldManager) bool { return m.Removed })
}

// objectsByManager counts the objects that each manager wrote in each version.
type objectsByManager map[crdmodel.Manager]int

func (o objectsByManager) add(entries []metav1.ManagedFieldsEntry) {
	for _, manager := range crdmodel.ManagersOutside(entries) {
		o[manager]++
	}
}

// judgeStored returns the state of a CRD that has so many objects, written by these managers.
func judgeStored(d *crdmodel.Definition, objects int, managers objectsByManager) Stored {
	s := Stored{Name: d.Metadata.Name, StorageVersion: d.Storage().Name, OldVersions: d.OldStoredVersions(), Objects: objects, definition: *d}
	s.BuiltInMigrationFailed = d.BuiltInMigrationFailed() && len(s.OldVersions) > 0
	s.BeingDeleted = d.Metadata.DeletionTimestamp != nil
	s.TrimmedBy = d.TrimmedByOther(writer.FieldManager)
	for m, count := range managers {
		if !d.Serves(m.Version) || version.CompareKubeAwareVersionStrings(m.Version, s.StorageVersion) < 0 {
			s.OldManagers = append(s.OldManagers, OldManager{Manager: m.Name, Version: m.Version, Objects: count, Removed: !d.Has(m.Version)})
		}
	}
	slices.SortFunc(s.OldManagers, func(a, b OldManager) int {
		return cmp.Or(cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Version, b.Version))
	})
	return s
}

var unconvertible = regexp.MustCompile(`request to convert CR from an invalid group/version: [^/\s]+/([a-z0-9-]+)`)

// lostVersion returns the version that a failed list blames, or "".
func lostVersion(err error) string {
	if match := unconvertible.FindStringSubmatch(err.Error()); match != nil {
		return match[1]
	}
	return ""
}
