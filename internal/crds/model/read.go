package model

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
)

const plural = "customresourcedefinitions"

// Get returns a resource's CRD without decoding its schemas, or nil if it has none.
func Get(ctx context.Context, client *metaclient.Client, resource schema.GroupResource) (*Definition, error) {
	if !strings.Contains(resource.Group, ".") {
		return nil, nil // A CRD's group has a dot.
	}
	name := resource.String()
	reply, err := client.Do(ctx, metaclient.Request{Path: path(name), Accept: metaclient.AcceptJSON})
	if apierror.IsGone(err, plural, name) || apierrors.IsForbidden(err) && IsBuiltIn(resource.Group) {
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
	return definition, nil
}

// IsBuiltIn reports whether an API group is one of kube-apiserver's own.
func IsBuiltIn(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) || group == apiextensionsv1.GroupName || group == "apiregistration.k8s.io"
}

func path(name string) string { return "/apis/apiextensions.k8s.io/v1/" + plural + "/" + name }

// From returns a CRD's definition without its schemas. The two share memory, so neither may be changed.
func From(crd *apiextensionsv1.CustomResourceDefinition) *Definition {
	d := &Definition{Metadata: crd.ObjectMeta, Status: status{crd.Status.StoredVersions, crd.Status.Conditions}}
	d.Spec.Group, d.Spec.Names, d.Spec.Scope = crd.Spec.Group, crd.Spec.Names, crd.Spec.Scope
	d.Spec.PreserveUnknownFields = crd.Spec.PreserveUnknownFields
	if crd.Spec.Conversion != nil {
		d.Spec.Conversion.Strategy, d.Spec.Conversion.Webhook = crd.Spec.Conversion.Strategy, crd.Spec.Conversion.Webhook
	}
	for _, v := range crd.Spec.Versions {
		d.Spec.Versions = append(d.Spec.Versions, Version{Name: v.Name, Served: v.Served, Storage: v.Storage})
	}
	return d
}

// WithSchemas is From with a schema for every version.
func WithSchemas(crd *apiextensionsv1.CustomResourceDefinition) *Definition {
	d := From(crd)
	// A CRD from before schemas were required accepts and keeps everything.
	anything := &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}
	for i, v := range crd.Spec.Versions {
		d.Spec.Versions[i].Schema = cmp.Or(cmp.Or(v.Schema, &apiextensionsv1.CustomResourceValidation{}).OpenAPIV3Schema, anything)
	}
	return d
}

// Strip drops what can make a CRD megabytes long.
func Strip(crd *apiextensionsv1.CustomResourceDefinition) {
	crd.ManagedFields = nil
	delete(crd.Annotations, corev1.LastAppliedConfigAnnotation)
	for i := range crd.Spec.Versions {
		crd.Spec.Versions[i].Schema = nil
	}
}
