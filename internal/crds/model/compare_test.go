package model

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// define takes words such as "v1:stored v2:storage=b v3:unserved webhook". What follows = stands for a schema.
func define(words string) *apiextensionsv1.CustomResourceDefinition {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	for word := range strings.FieldsSeq(words) {
		if word == "webhook" {
			crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter}
			continue
		}
		word, schema, _ := strings.Cut(word, "=")
		name, role, _ := strings.Cut(word, ":")
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: name, Served: !strings.Contains(role, "unserved"), Storage: strings.HasPrefix(role, "storage"),
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Title: schema}},
		})
		if strings.HasPrefix(role, "stor") {
			crd.Status.StoredVersions = append(crd.Status.StoredVersions, name)
		}
	}
	return crd
}

func TestCompareVersions(t *testing.T) {
	v1, v2, both := []string{"v1"}, []string{"v2"}, []string{"v1", "v2"}
	for _, c := range []struct {
		live, next string
		want       Comparison
	}{
		{"v1:storage", "v1 v2:storage", Comparison{Shared: v1}},
		{"v1 v2:storage", "v2:storage", Comparison{Shared: v2}},
		{"v1:stored v2:storage", "v1:unserved v2:storage", Comparison{Shared: both}},
		{"v1:stored v2:storage", "v2:storage", Comparison{Shared: v2, RemovedStored: v1}},
		{"v1:storage v2", "v2:storage", Comparison{Shared: v2, RemovedStored: v1, StorageRemoved: true}},
		{"v1:storage", "v2:storage", Comparison{RemovedStored: v1, StorageRemoved: true}},
		{"v1 v2:storage webhook", "v1 v2:storage", Comparison{Shared: both, WebhookRemoved: true}},
		{"v1 v2:storage webhook", "v1 v2:storage webhook", Comparison{Shared: both}},
	} {
		got := Compare(WithSchemas(define(c.live)), WithSchemas(define(c.next)))
		if diff := cmp.Diff(c.want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(got, "Live", "Next", "SameSchema")); diff != "" {
			t.Errorf("%s to %s:\n%s", c.live, c.next, diff)
		}
	}
}

func TestSameConversion(t *testing.T) {
	webhook := func(url, caBundle string) *Definition {
		typed := define("v1:storage webhook")
		typed.Spec.Conversion.Webhook = &apiextensionsv1.WebhookConversion{ClientConfig: &apiextensionsv1.WebhookClientConfig{URL: &url, CABundle: []byte(caBundle)}}
		return WithSchemas(typed)
	}
	none := WithSchemas(define("v1:storage"))
	for name, c := range map[string]struct {
		live, next *Definition
		want       bool
	}{
		"none":                   {none, none, true},
		"added":                  {none, webhook("a", "ca"), false},
		"removed":                {webhook("a", "ca"), none, false},
		"kept":                   {webhook("a", "ca"), webhook("a", "ca"), true},
		"the bundle is injected": {webhook("a", "ca"), webhook("a", ""), true},
		"another bundle":         {webhook("a", "ca"), webhook("a", "other"), false},
		"another address":        {webhook("a", "ca"), webhook("b", "ca"), false},
	} {
		if got := Compare(c.live, c.next).SameConversion(); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestDecodingAndFromAgreeAndHoldNoSchema(t *testing.T) {
	typed := define("v1:stored=a v2:storage=b v3:unserved webhook")
	typed.Name, typed.Spec.Group, typed.Spec.Names.Plural, typed.Spec.Scope = "widgets.example.com", "example.com", "widgets", apiextensionsv1.ClusterScoped
	encoded, err := json.Marshal(typed)
	if err != nil {
		t.Fatal(err)
	}
	decoded := &Definition{}
	if err := json.Unmarshal(encoded, decoded); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(decoded, From(typed)); diff != "" || decoded.Storage().Schema != nil {
		t.Errorf("the schema is %v\n%s", decoded.Storage().Schema, diff)
	}
}

func TestAMissingSchemaKeepsEverything(t *testing.T) {
	typed := define("v1:storage")
	Strip(typed)
	if schema := WithSchemas(typed).Storage().Schema; schema.XPreserveUnknownFields == nil || !*schema.XPreserveUnknownFields {
		t.Errorf("got %v", schema)
	}
}
