package preflight

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/crd"
)

// definition adds what this package asks of a CRD.
type definition struct {
	*apiextensionsv1.CustomResourceDefinition
}

func (d definition) has(version string) bool {
	return slices.Contains(d.versions(), version)
}

func (d definition) serves(version string) bool {
	return apihelpers.HasServedCRDVersion(d.CustomResourceDefinition, version)
}

func (d definition) stores(version string) bool {
	return slices.Contains(d.Status.StoredVersions, version)
}

func (d definition) versions() []string {
	var names []string
	for _, version := range d.Spec.Versions {
		names = append(names, version.Name)
	}
	return names
}

func (d definition) storage() string { return crd.StorageVersion(d.CustomResourceDefinition) }

// readVersion returns the served version that shows objects most nearly as they are stored, or "".
func (d definition) readVersion() string {
	for _, version := range append([]string{d.storage()}, d.versions()...) {
		if d.serves(version) {
			return version
		}
	}
	return ""
}

func (d definition) convertsByWebhook() bool {
	return d.Spec.Conversion != nil && d.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

func (d definition) resource(version string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: d.Spec.Group, Version: version, Resource: d.Spec.Names.Plural}
}

// upgrade is a CRD as it is in the cluster, and as it is about to be applied.
type upgrade struct {
	live, next definition
}

// versionFindings returns what the two definitions alone say against the upgrade.
func (u upgrade) versionFindings() []Finding {
	finding := func(verdict Verdict, reason, format string, args ...any) []Finding {
		return []Finding{{Verdict: verdict, Reason: reason, Message: fmt.Sprintf(format, args...)}}
	}
	const recreate = "no migration can help. Save and convert the objects, delete the CRD (which deletes them), apply the new one, and create them again"
	live, next := u.live, u.next
	removed := slices.DeleteFunc(slices.Clone(live.Status.StoredVersions), next.has)
	shared := slices.DeleteFunc(live.versions(), func(version string) bool { return !next.has(version) })
	switch {
	case live.Spec.Scope != next.Spec.Scope:
		return finding(Incompatible, ReasonImmutableField, "spec.scope cannot change from %s to %s: %s", live.Spec.Scope, next.Spec.Scope, recreate)
	case live.Spec.Names.Kind != next.Spec.Names.Kind:
		return finding(Incompatible, ReasonImmutableField, "spec.names.kind cannot change from %s to %s: %s", live.Spec.Names.Kind, next.Spec.Names.Kind, recreate)
	case len(shared) == 0:
		return finding(Incompatible, ReasonNoSharedVersion, "the cluster stores %s and the new CRD has only %s. Unless a release in between has both, %s",
			strings.Join(removed, ", "), strings.Join(next.versions(), ", "), recreate)
	case !next.has(live.storage()):
		return finding(Blocked, ReasonStorageVersionRemoved, "%s is removed, but is still the storage version. First apply a release that keeps it and stores %s, and then migrate",
			live.storage(), strings.Join(shared, " or "))
	case len(removed) > 0:
		return finding(Blocked, ReasonStoredVersionRemoved, "the new CRD drops %s, which status.storedVersions still lists", strings.Join(removed, ", "))
	case live.convertsByWebhook() && !next.convertsByWebhook() && len(live.Status.StoredVersions) > 1:
		return finding(Blocked, ReasonConversionRemoved, "the conversion webhook is removed while objects may be stored in any of %s", strings.Join(live.Status.StoredVersions, ", "))
	}
	return nil
}

// relabelledByDefault reports whether a migration moves managedFields entries of this version without being told to.
func (u upgrade) relabelledByDefault(version string) bool {
	live := u.live
	leaving := !live.serves(version) || live.stores(version) && version != live.storage()
	return !live.has(version) || leaving && !live.convertsByWebhook()
}

// source returns the live version in which objects look as they will in a version of the new CRD, or "".
func (u upgrade) source(version string) string {
	switch {
	case !u.live.convertsByWebhook() && !u.next.convertsByWebhook():
		return u.live.readVersion()
	case u.live.serves(version):
		return version
	}
	return ""
}

// checkedVersions returns the new CRD's versions that existing objects or their writers will pass through.
func (u upgrade) checkedVersions() []string {
	return slices.DeleteFunc(u.next.versions(), func(version string) bool {
		inUse := u.live.stores(version) || u.live.serves(version) && u.next.serves(version)
		return !inUse && version != u.next.storage()
	})
}
