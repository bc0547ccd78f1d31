package model

import (
	"context"
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
)

const plural = "customresourcedefinitions"

// CRDResource returns the resource of CRDs themselves.
func CRDResource() schema.GroupVersionResource {
	return apiextensionsv1.SchemeGroupVersion.WithResource(plural)
}

// Get returns a resource's CRD, or nil if it has none. A schema is decoded only when it is first used.
func Get(ctx context.Context, client *metaclient.Client, resource schema.GroupResource) (*Definition, error) {
	if !strings.Contains(resource.Group, ".") {
		return nil, nil // A CRD's group has a dot.
	}
	name := resource.String()
	reply, err := client.Do(ctx, metaclient.Request{Path: urlPath(name), Accept: metaclient.AcceptJSON})
	forbiddenBuiltIn := apierrors.IsForbidden(err) && IsBuiltIn(resource.Group)
	if apierror.IsGone(err, plural, name) || forbiddenBuiltIn {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	definition := &Definition{ReadAt: reply.Date}
	if err := json.Unmarshal(reply.Body, definition); err != nil {
		return nil, err
	}
	delete(definition.Metadata.Annotations, corev1.LastAppliedConfigAnnotation) // It holds all the schemas again.
	definition.Schemas, err = ParseSchemas(reply.Body)
	return definition, err
}

// IsBuiltIn reports whether an API group is one of kube-apiserver's own.
func IsBuiltIn(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) || group == apiextensionsv1.GroupName || group == "apiregistration.k8s.io"
}

// MayBeCustom is false for an API group that no CRD can have.
func MayBeCustom(group string) bool { return strings.Contains(group, ".") && !IsBuiltIn(group) }

func urlPath(name string) string { return "/apis/apiextensions.k8s.io/v1/" + plural + "/" + name }

// From returns a CRD's definition without its schemas. The two share memory, so neither may be changed.
func From(crd *CRD) *Definition {
	d := &Definition{
		Metadata: crd.ObjectMeta,
		Status:   status{StoredVersions: crd.Status.StoredVersions, Conditions: crd.Status.Conditions},
	}
	d.Spec.Group = crd.Spec.Group
	d.Spec.Names = crd.Spec.Names
	d.Spec.Scope = crd.Spec.Scope
	d.Spec.PreserveUnknownFields = crd.Spec.PreserveUnknownFields
	if crd.Spec.Conversion != nil {
		d.Spec.Conversion.Strategy = crd.Spec.Conversion.Strategy
		d.Spec.Conversion.Webhook = crd.Spec.Conversion.Webhook
	}
	for _, version := range crd.Spec.Versions {
		d.Spec.Versions = append(d.Spec.Versions, Version{Name: version.Name, Served: version.Served, Storage: version.Storage})
	}
	return d
}

// CanBeMigrated reports whether a CRD is established, has a served version, and is not being deleted.
func CanBeMigrated(crd *CRD) bool {
	established := apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established)
	return crd.DeletionTimestamp == nil && established && From(crd).ReadVersion() != ""
}

// WithSchemas is From with a schema for every version.
func WithSchemas(crd *CRD) *Definition {
	d := From(crd)
	for i, version := range crd.Spec.Versions {
		d.Spec.Versions[i].Subresources = version.Subresources
		d.Spec.Versions[i].Schema = OpenSchema() // A CRD from before schemas were required accepts and keeps everything.
		if version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
			d.Spec.Versions[i].Schema = version.Schema.OpenAPIV3Schema
		}
	}
	if !d.Spec.PreserveUnknownFields {
		d.Schemas = schemasOf(d.Spec.Versions)
	}
	return d
}

// OpenSchema returns a schema that accepts and keeps every field.
func OpenSchema() *apiextensionsv1.JSONSchemaProps {
	return &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
}

// Strip drops what can make a CRD megabytes long.
func Strip(crd *CRD) {
	crd.ManagedFields = nil
	delete(crd.Annotations, corev1.LastAppliedConfigAnnotation)
	for i := range crd.Spec.Versions {
		crd.Spec.Versions[i].Schema = nil
	}
}
