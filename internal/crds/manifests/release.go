package manifests

import (
	"encoding/json"
	"errors"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// ErrNoCRD is for an input that has nothing to do with any CRD.
var ErrNoCRD = errors.New("found no CustomResourceDefinition in the input " +
	"(helm template leaves out a chart's crds folder without --include-crds)")

// Release is all that the input holds.
type Release struct {
	// CRDs are sorted by name. There may be none if the input is a chart, which can have dropped its last.
	CRDs []CRD
	// Objects are all the others, in the order of the input.
	Objects []Object
	// Charts names the Helm charts that the input was rendered from.
	Charts []string
}

// Origin says where a manifest was found.
type Origin struct {
	// Source is FILE:LINE.
	Source string
	// Chart and Part are empty unless the manifest is in the output of helm template.
	Chart string
	Part  ChartPart
}

// CRD is a definition in the input.
type CRD struct {
	*apiextensionsv1.CustomResourceDefinition
	Origin
	// UnknownFields has a message for each field that a CRD does not have.
	UnknownFields []string
}

// Object is a manifest of any other kind.
type Object struct {
	Origin
	Kind schema.GroupVersionKind
	// Name has no namespace where the manifest leaves that to the installer.
	Name cache.ObjectName
	// JSON may be a Secret's, and must never be shown.
	JSON json.RawMessage
}

// Defines reports whether the release has a CRD.
func (r Release) Defines(name string) bool {
	return slices.ContainsFunc(r.CRDs, func(crd CRD) bool { return crd.Name == name })
}

// OfKind returns the objects of a kind, in any version.
func (r Release) OfKind(kind schema.GroupKind) []Object {
	var objects []Object
	for _, object := range r.Objects {
		if object.Kind.GroupKind() == kind {
			objects = append(objects, object)
		}
	}
	return objects
}
