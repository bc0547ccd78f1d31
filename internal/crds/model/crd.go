// Package model is the one model of a CustomResourceDefinition. It compares two CRDs or two objects, and says what a
// CRD's schemas do to an object. It also does the bookkeeping of a migration: when a definition has settled, which
// managedFields must move and how, and trimming storedVersions.
package model

import (
	"cmp"
	"slices"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// CRD is a whole definition, as it is read and written.
type CRD = apiextensionsv1.CustomResourceDefinition

// Definition is the part of a CRD that decides how its objects are served and stored.
type Definition struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Group      string                                        `json:"group"`
		Names      apiextensionsv1.CustomResourceDefinitionNames `json:"names"`
		Scope      apiextensionsv1.ResourceScope                 `json:"scope"`
		Versions   []Version                                     `json:"versions"`
		Conversion struct {
			Strategy apiextensionsv1.ConversionStrategyType `json:"strategy"`
			Webhook  *apiextensionsv1.WebhookConversion     `json:"webhook"`
		} `json:"conversion"`
		// PreserveUnknownFields turns pruning off, in a CRD from before apiextensions.k8s.io/v1.
		PreserveUnknownFields bool `json:"preserveUnknownFields"`
	} `json:"spec"`
	Status status `json:"status"`

	// Schemas is set by Get and WithSchemas.
	Schemas Schemas `json:"-"`
	// ReadAt is the server's clock when it sent this, or zero.
	ReadAt time.Time `json:"-"`
}

// Version is one entry of spec.versions.
type Version struct {
	Name    string `json:"name"`
	Served  bool   `json:"served"`
	Storage bool   `json:"storage"`
	// Schema can take megabytes, so only WithSchemas sets it.
	Schema *apiextensionsv1.JSONSchemaProps `json:"-"`
	// Subresources is set with Schema.
	Subresources *apiextensionsv1.CustomResourceSubresources `json:"-"`
}

type status struct {
	StoredVersions []string                                            `json:"storedVersions"`
	Conditions     []apiextensionsv1.CustomResourceDefinitionCondition `json:"conditions,omitzero"`
}

func (d *Definition) find(matches func(Version) bool) Version {
	if i := slices.IndexFunc(d.Spec.Versions, matches); i >= 0 {
		return d.Spec.Versions[i]
	}
	return Version{}
}

// Storage returns the version in which objects are written to etcd.
func (d *Definition) Storage() Version { return d.find(func(v Version) bool { return v.Storage }) }

// Version returns the version of that name, if the CRD has it.
func (d *Definition) Version(name string) (Version, bool) {
	version := d.find(func(v Version) bool { return v.Name == name })
	return version, version.Name != ""
}

// Has tells whether a version is in the spec, served or not.
func (d *Definition) Has(version string) bool { return slices.Contains(d.VersionNames(), version) }

// Serves tells whether clients can use a version.
func (d *Definition) Serves(version string) bool {
	return d.find(func(v Version) bool { return v.Name == version }).Served
}

// VersionNames returns the names of all versions, in the spec's order.
func (d *Definition) VersionNames() (names []string) {
	for _, version := range d.Spec.Versions {
		names = append(names, version.Name)
	}
	return names
}

// ReadVersion returns the served version that shows objects most nearly as they are stored, or "".
func (d *Definition) ReadVersion() string {
	if storage := d.Storage(); storage.Served {
		return storage.Name
	}
	return d.find(func(v Version) bool { return v.Served }).Name
}

// ClientVersion is the one that clients and references should name, even if the CRD serves none.
func (d *Definition) ClientVersion() string { return cmp.Or(d.ReadVersion(), d.Storage().Name) }

// ServedVersions returns the names of the versions that clients can use.
func (d *Definition) ServedVersions() []string {
	return slices.DeleteFunc(d.VersionNames(), func(name string) bool { return !d.Serves(name) })
}

// PreferredVersion is the one that kubectl uses unless it is told otherwise, or "" if none is served.
func (d *Definition) PreferredVersion() string {
	served := d.ServedVersions()
	if len(served) == 0 {
		return ""
	}
	return slices.MaxFunc(served, version.CompareKubeAwareVersionStrings)
}

// ConvertsByWebhook tells whether field paths may differ between versions.
func (d *Definition) ConvertsByWebhook() bool {
	return d.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

// PruningAnnotation, set to "Allow" on a CRD, makes the pruning policy Auto mean Allow for its objects.
const PruningAnnotation = "svm.dev/pruning"

// AllowsPruning tells whether the CRD's owner has accepted the loss of values. Any other spelling is a no.
func (d *Definition) AllowsPruning() bool {
	return d.Metadata.Annotations[PruningAnnotation] == "Allow"
}

// Kind returns the group and kind that an ownerReference or a manifest names.
func (d *Definition) Kind() schema.GroupKind {
	return schema.GroupKind{Group: d.Spec.Group, Kind: d.Spec.Names.Kind}
}

// Resource returns the CRD's resource in a version.
func (d *Definition) Resource(version string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: d.Spec.Group, Version: version, Resource: d.Spec.Names.Plural}
}
