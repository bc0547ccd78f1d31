// Package v1 holds the types of the svm.dev/v1 API.
//
// +kubebuilder:object:generate=true
// +groupName=svm.dev
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The names under which the API is served.
const (
	GroupName = "svm.dev"
	Version   = "v1"
	Kind      = "StorageVersionMigration"
	Plural    = "storageversionmigrations"
)

// SchemeGroupVersion is the group and version of this API.
var SchemeGroupVersion = schema.GroupVersion{Group: GroupName, Version: Version}

// AddToScheme registers this API's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &StorageVersionMigration{}, &StorageVersionMigrationList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
