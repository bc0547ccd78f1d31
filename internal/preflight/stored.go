package preflight

import (
	"cmp"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/svm-controller/svm-controller/internal/crd"
)

// Stored is the state of one CRD's objects.
type Stored struct {
	Name           string
	StorageVersion string
	OldVersions    []string
	Objects        int
	OldManagers    []OldManager
	Error          string // Why the objects could not be listed.

	definition *crd.Definition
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
type objectsByManager map[OldManager]int

func (o objectsByManager) add(entries []metav1.ManagedFieldsEntry) {
	for i, entry := range entries {
		same := func(e metav1.ManagedFieldsEntry) bool {
			return e.Manager == entry.Manager && versionOf(e) == versionOf(entry)
		}
		if !slices.ContainsFunc(entries[:i], same) {
			o[OldManager{Manager: entry.Manager, Version: versionOf(entry)}]++
		}
	}
}

// judgeStored returns the state of a CRD that has so many objects, written by these managers.
func judgeStored(d *crd.Definition, objects int, managers objectsByManager) Stored {
	s := Stored{Name: d.Metadata.Name, StorageVersion: d.Storage().Name, OldVersions: d.OldStoredVersions(), Objects: objects, definition: d}
	for m, count := range managers {
		if !d.Serves(m.Version) || version.CompareKubeAwareVersionStrings(m.Version, s.StorageVersion) < 0 {
			s.OldManagers = append(s.OldManagers, OldManager{Manager: m.Manager, Version: m.Version, Objects: count, Removed: !d.Has(m.Version)})
		}
	}
	slices.SortFunc(s.OldManagers, func(a, b OldManager) int {
		return cmp.Or(cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Version, b.Version))
	})
	return s
}

func versionOf(entry metav1.ManagedFieldsEntry) string {
	return schema.FromAPIVersionAndKind(entry.APIVersion, "").Version
}
