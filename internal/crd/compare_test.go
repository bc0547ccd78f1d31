package crd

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
		if diff := cmp.Diff(c.want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(got, "Live", "Next")); diff != "" {
			t.Errorf("%s to %s:\n%s", c.live, c.next, diff)
		}
	}
}

func TestCompareSchemas(t *testing.T) {
	for name, c := range map[string]struct {
		live, next string
		want       []SchemaChange
	}{
		"the same":                      {"v1=a v2:storage=b", "v1=a v2:storage=b", nil},
		"the storage version's":         {"v1:storage=a", "v1:storage=b", []SchemaChange{{From: "v1", To: "v1", ReadAs: "v1"}}},
		"a served version's":            {"v1=a v2:storage", "v1=b v2:storage", []SchemaChange{{From: "v1", To: "v1", ReadAs: "v2"}}},
		"no longer served":              {"v1=a v2:storage", "v1:unserved=b v2:storage", nil},
		"no longer served, but stored":  {"v1:stored=a v2:storage", "v1:unserved=b v2:storage", []SchemaChange{{From: "v1", To: "v1", ReadAs: "v2"}}},
		"a new version that is unused":  {"v1:storage=a", "v1:storage=a v2=b", nil},
		"a new storage version":         {"v1:storage=a", "v1=a v2:storage=b", []SchemaChange{{From: "v1", To: "v2", ReadAs: "v1"}}},
		"storage moves":                 {"v1:storage=a v2=b", "v1=a v2:storage=b", []SchemaChange{{From: "v1", To: "v2", ReadAs: "v1"}}},
		"storage moves, with a webhook": {"v1:storage=a v2=b webhook", "v1=a v2:storage=b webhook", nil},
		"behind a webhook":              {"v1=a v2:storage webhook", "v1=b v2:storage webhook", []SchemaChange{{From: "v1", To: "v1", ReadAs: "v1"}}},
		"only a webhook can produce it": {"v1:storage", "v1 v2:storage webhook", []SchemaChange{{To: "v2"}}},
		"storage is not served":         {"v1:storage,unserved=a v2=a", "v1:unserved=a v2:storage=b", []SchemaChange{{From: "v2", To: "v2", ReadAs: "v2"}}},
	} {
		if diff := cmp.Diff(c.want, Compare(WithSchemas(define(c.live)), WithSchemas(define(c.next))).Schemas); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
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
