package mirror_test

import (
	"reflect"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

const (
	builtinGroup = "storagemigration.k8s.io"
	legacyGroup  = "migration.k8s.io"
)

// legacyShape has the fields of kube-storage-version-migrator's CRD.
type legacyShape struct {
	Spec struct {
		ContinueToken string                      `json:"continueToken,omitempty"`
		Resource      metav1.GroupVersionResource `json:"resource"`
	} `json:"spec"`
	Status struct {
		Conditions []struct {
			Type           string      `json:"type"`
			Status         string      `json:"status"`
			LastUpdateTime metav1.Time `json:"lastUpdateTime,omitempty"`
			Reason         string      `json:"reason,omitempty"`
			Message        string      `json:"message,omitempty"`
		} `json:"conditions,omitempty"`
	} `json:"status,omitempty"`
}

func gvr(group, version string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group, Version: version, Resource: svmv1.Plural}
}

// legacyCRD returns a CRD whose schema is that of legacyShape.
func legacyCRD(api schema.GroupVersionResource) *apiextensionsv1.CustomResourceDefinition {
	root := schemaOf(reflect.TypeFor[legacyShape]())
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{
			Name:        api.GroupResource().String(),
			Annotations: map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved, for tests"},
		},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: api.Group,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: api.Resource, Kind: svmv1.Kind},
			Scope: apiextensionsv1.ClusterScoped,
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: api.Version, Served: true, Storage: true,
				Schema:       &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &root},
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
			}},
		},
	}
}

func schemaOf(t reflect.Type) apiextensionsv1.JSONSchemaProps {
	switch {
	case t == reflect.TypeFor[metav1.Time]():
		return apiextensionsv1.JSONSchemaProps{Type: "string", Format: "date-time"}
	case t.Kind() == reflect.String:
		return apiextensionsv1.JSONSchemaProps{Type: "string"}
	case t.Kind() == reflect.Slice:
		items := schemaOf(t.Elem())
		return apiextensionsv1.JSONSchemaProps{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &items}}
	}
	object := apiextensionsv1.JSONSchemaProps{Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{}}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		object.Properties[name] = schemaOf(field.Type)
		if options == "" {
			object.Required = append(object.Required, name)
		}
	}
	return object
}
