package crdverdict_test

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/svm-controller/svm-controller/test/harness"
)

// The fields that objects use. label is in the items of a list, and the others are in spec.
var allFields = []string{"size", "color", "note", "label"}

// renamingGroup marks the API groups in which v1's size is called capacity in every other version.
const renamingGroup = ".renames."

func fieldName(group, version, field string) string {
	if field == "size" && version != "v1" && strings.Contains(group, renamingGroup) {
		return "capacity"
	}
	return field
}

type version struct {
	name   string
	served bool
	fields []string
	// defaults adds a field with a default. constraint is one of constraints, or empty.
	defaults   bool
	constraint string
}

// release is one edition of a CRD.
type release struct {
	versions []version
	storage  string
	// webhook is a key of droppedByWebhook, or empty. flaw is one of flaws, or empty.
	webhook, flaw string
	// leftOut means that the chart no longer has the CRD.
	leftOut bool
}

var (
	constraints = []string{"required", "short", "long", "integer", "rule"}
	flaws       = []string{"caBundle", "scope", "default"}
	// droppedByWebhook tells whether each webhook forgets the field note on the way to a version.
	droppedByWebhook = map[string]func(to string) bool{
		"faithful":  func(string) bool { return false },
		"successor": func(string) bool { return false },
		"lossyUp":   func(to string) bool { return to != "v1" },
		"lossyDown": func(to string) bool { return to == "v1" },
	}
)

type webhooks map[string]*apiextensionsv1.CustomResourceConversion

func startWebhooks(h *harness.T) webhooks {
	started := webhooks{}
	for name, drops := range droppedByWebhook {
		started[name] = h.StartConversionWebhook(func(object *unstructured.Unstructured, toAPIVersion string) error {
			group, to, _ := strings.Cut(toAPIVersion, "/")
			spec, _ := object.Object["spec"].(map[string]any)
			from := fieldName(group, object.GroupVersionKind().Version, "size")
			if size, found := spec[from]; found {
				delete(spec, from)
				spec[fieldName(group, to, "size")] = size
			}
			if drops(to) {
				delete(spec, "note")
				object.SetAnnotations(map[string]string{"converted-from": object.GroupVersionKind().Version})
			}
			return nil
		}).Conversion
	}
	return started
}

func (r release) clone() release {
	r.versions = slices.Clone(r.versions)
	for i := range r.versions {
		r.versions[i].fields = slices.Clone(r.versions[i].fields)
	}
	return r
}

func (r release) version(name string) version {
	if i := slices.IndexFunc(r.versions, func(v version) bool { return v.name == name }); i >= 0 {
		return r.versions[i]
	}
	return version{}
}

func (r release) served() (names []string) {
	for _, v := range r.versions {
		if v.served {
			names = append(names, v.name)
		}
	}
	return names
}

// versionFor returns the version that a client uses, which would rather stay with the one that it knows.
func (r release) versionFor(known string) version {
	for _, name := range []string{known, r.storage} {
		if v := r.version(name); v.served {
			return v
		}
	}
	return r.version(r.served()[0])
}

func (r release) String() string {
	var words []string
	for _, v := range r.versions {
		words = append(words, fmt.Sprintf("%s%v", v.name, strings.Fields(strings.Join(v.fields, " ")+
			when(v.defaults, " +default")+when(v.constraint != "", " +"+v.constraint)+when(!v.served, " UNSERVED")+when(v.name == r.storage, " STORAGE"))))
	}
	return strings.Join(words, " ") + when(r.webhook != "", " webhook:"+r.webhook) + when(r.flaw != "", " flaw:"+r.flaw)
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// crd has a printer column named edition, by which a client can tell that the server has taken it up.
func (r release) crd(group, edition string, hooks webhooks) *apiextensionsv1.CustomResourceDefinition {
	crd := harness.Widgets{Group: group, Conversion: hooks[r.webhook].DeepCopy()}.CRD("")
	crd.Spec.Versions = nil
	for _, v := range r.versions {
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: v.name, Served: v.served, Storage: v.name == r.storage,
			Schema:                   &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: v.schema(group)},
			AdditionalPrinterColumns: []apiextensionsv1.CustomResourceColumnDefinition{{Name: edition, Type: "string", JSONPath: ".kind"}},
		})
	}
	switch r.flaw {
	case "caBundle":
		crd.Spec.Conversion = hooks["faithful"].DeepCopy()
		crd.Spec.Conversion.Webhook.ClientConfig.CABundle = []byte("placeholder")
	case "scope":
		crd.Spec.Scope = "namespaced"
	case "default":
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["count"] = schemaProps{Type: "integer", Default: &apiextensionsv1.JSON{Raw: []byte(`"one"`)}}
	}
	return crd
}

type (
	schemaProps = apiextensionsv1.JSONSchemaProps
	condition   = apiextensionsv1.CustomResourceDefinitionCondition
	properties  = map[string]schemaProps
)

func (v version) schema(group string) *schemaProps {
	text := schemaProps{Type: "string"}
	part := schemaProps{Type: "object", Required: []string{"name"}, Properties: properties{"name": text}}
	spec := schemaProps{Type: "object", Properties: properties{"parts": {
		Type: "array", XListType: new("map"), XListMapKeys: []string{"name"}, Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &part},
	}}}
	for _, field := range v.fields {
		if field == "label" {
			part.Properties[field] = text
		} else {
			spec.Properties[fieldName(group, v.name, field)] = text
		}
	}
	if v.defaults {
		spec.Properties["mode"] = schemaProps{Type: "string", Default: &apiextensionsv1.JSON{Raw: []byte(`"auto"`)}}
	}
	if color, found := spec.Properties["color"]; found {
		switch v.constraint {
		case "required":
			spec.Required = []string{"color"}
		case "short":
			color.MaxLength = new(int64(3))
		case "long":
			color.MaxLength = new(int64(100))
		case "integer":
			color.Type = "integer"
		case "rule":
			color.XValidations = apiextensionsv1.ValidationRules{{Rule: "!self.startsWith('value-w0')"}}
		}
		spec.Properties["color"] = color
	}
	return &schemaProps{Type: "object", Properties: properties{"spec": spec}}
}
