package crd

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// StorageVersion returns the version in which a CRD's objects are written to etcd.
func StorageVersion(crd *apiextensionsv1.CustomResourceDefinition) string {
	name, _ := apihelpers.GetCRDStorageVersion(crd) // The server accepts no CRD without one.
	return name
}

// OldStoredVersions returns the versions that a trim would remove from status.storedVersions.
func OldStoredVersions(crd *apiextensionsv1.CustomResourceDefinition) []string {
	return without(crd.Status.StoredVersions, StorageVersion(crd))
}

// Strip drops what can make a CRD megabytes long.
func Strip(crd *apiextensionsv1.CustomResourceDefinition) {
	crd.ManagedFields = nil
	delete(crd.Annotations, corev1.LastAppliedConfigAnnotation)
	for i := range crd.Spec.Versions {
		crd.Spec.Versions[i].Schema = nil
	}
}

func without(versions []string, name string) []string {
	return slices.DeleteFunc(slices.Clone(versions), func(other string) bool { return other == name })
}
