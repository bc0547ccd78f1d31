// Package crdtest builds CRDs and their objects from a few words, for the tables of unit tests.
package crdtest

import (
	"context"
	"encoding/json"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// Must panics at an error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// CRD takes words such as "v1:stored=ab v2:storage=a v3:unserved webhook". Each letter after = is a field of spec,
// with a default if it is a capital. "failed" and "trimmed" tell what became of status.storedVersions.
func CRD(words string) *apiextensionsv1.CustomResourceDefinition {
	typed := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "widgets.example.com", ResourceVersion: "1"}}
	typed.Spec = apiextensionsv1.CustomResourceDefinitionSpec{
		Group: "example.com",
		Scope: apiextensionsv1.NamespaceScoped,
		Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "widgets", Kind: "Widget"},
	}
	typed.Status.Conditions = []apiextensionsv1.CustomResourceDefinitionCondition{
		{Type: apiextensionsv1.Established, Status: apiextensionsv1.ConditionTrue},
	}
	for word := range strings.FieldsSeq(words) {
		word, letters, _ := strings.Cut(word, "=")
		name, role, _ := strings.Cut(word, ":")
		switch name {
		case "webhook":
			typed.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{
				Strategy: apiextensionsv1.WebhookConverter,
				Webhook: &apiextensionsv1.WebhookConversion{
					ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: new("https://127.0.0.1/" + role)},
					ConversionReviewVersions: []string{"v1"},
				},
			}
		case "failed":
			typed.Status.Conditions = append(typed.Status.Conditions, crdmodel.Condition{
				Type:   apiextensionsv1.StorageMigrating,
				Reason: crdmodel.MigrationFailed,
			})
		case "trimmed":
			typed.ManagedFields = []metav1.ManagedFieldsEntry{{
				Manager:     "kubectl",
				Subresource: "status",
				FieldsV1:    metav1.NewFieldsV1(`{"f:status":{"f:storedVersions":{}}}`),
			}}
		default:
			typed.Spec.Versions = append(typed.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
				Name:    name,
				Served:  !strings.Contains(role, "unserved"),
				Storage: strings.HasPrefix(role, "storage"),
				Schema:  schemaWith(letters),
			})
			if strings.HasPrefix(role, "stor") {
				typed.Status.StoredVersions = append(typed.Status.StoredVersions, name)
			}
		}
	}
	apiextensionsv1.SetDefaults_CustomResourceDefinitionSpec(&typed.Spec)
	return typed
}

func schemaWith(letters string) *apiextensionsv1.CustomResourceValidation {
	type properties = map[string]apiextensionsv1.JSONSchemaProps
	fields := properties{}
	for _, letter := range strings.Split(letters, "") {
		field := apiextensionsv1.JSONSchemaProps{Type: "string"}
		if letter < "a" {
			field.Default = &apiextensionsv1.JSON{Raw: []byte(`"default"`)}
		}
		fields[letter] = field
	}
	return &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
		Type: "object", Properties: properties{"spec": {Type: "object", Properties: fields}},
	}}
}

// Define is CRD as a definition with its schemas.
func Define(words string) *crdmodel.Definition { return crdmodel.WithSchemas(CRD(words)) }

// ManagedBy takes words such as "helm@v1=ab".
func ManagedBy(words string) (entries []metav1.ManagedFieldsEntry) {
	for word := range strings.FieldsSeq(words) {
		word, letters, _ := strings.Cut(word, "=")
		manager, version, _ := strings.Cut(word, "@")
		owned := map[string]struct{}{}
		for _, letter := range letters {
			owned["f:"+string(letter)] = struct{}{}
		}
		fields := metav1.NewFieldsV1(`{"f:spec":` + string(Must(json.Marshal(owned))) + `}`)
		entries = append(entries, metav1.ManagedFieldsEntry{Manager: manager, APIVersion: "example.com/" + version, FieldsV1: fields})
	}
	return entries
}

// Renaming is a webhook for which v1's field a is x in every other version.
func Renaming(_ context.Context, item *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	item = item.DeepCopy()
	item.SetAPIVersion("example.com/" + version)
	spec, _, _ := unstructured.NestedStringMap(item.Object, "spec")
	from, to := "a", "x"
	if version == "v1" {
		from, to = to, from
	}
	if value, found := spec[from]; found {
		delete(spec, from)
		spec[to] = value
	}
	return item, unstructured.SetNestedStringMap(item.Object, spec, "spec")
}
