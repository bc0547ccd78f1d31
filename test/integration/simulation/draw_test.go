package simulation

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

type schema = apiextensionsv1.JSONSchemaProps

// Few names and few values, so that they repeat and the versions overlap.
var (
	names   = []string{"a", "b", "c"}
	numbers = []string{"0", "1", "1", "2", "-1"}
	texts   = []string{`""`, `"1"`, `"1"`, `"true"`, `"abc"`, `"2026-01-01"`}
	oddOnes = []string{"null", "null", "1", "1.5", "true", `"1"`, "{}", "[]", `{"a":1}`, "[1,1]", "[null]"}

	embedded = []string{
		`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"}}`,
		`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","unknown":1,"labels":{}},"a":1}`,
		`{"apiVersion":"v1","kind":"Pod","metadata":{"labels":1}}`,
		`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a/b"}}`,
		`{"metadata":{"creationTimestamp":null}}`,
	}
)

// Each kind of schema, with the features that it can have.
var (
	leaves = map[string][]string{
		"type: string": {
			"enum: ['1', abc]", "pattern: '^[a-z]*$'", "minLength: 1", "maxLength: 1", "format: date", "format: byte", "default: '1'",
			"x-kubernetes-validations: [{rule: self != '1', messageExpression: self}]", "x-kubernetes-validations: [{rule: self == oldSelf}]",
		},
		"type: integer": {
			"minimum: 1", "{maximum: 1, exclusiveMaximum: true}", "multipleOf: 2", "format: int32", "default: 1", "default: 10",
			"not: {enum: [2]}", "anyOf: [{minimum: 2}, {maximum: 0}]", "allOf: [{minimum: 0}]", "x-kubernetes-validations: [{rule: self > oldSelf}]",
			"x-kubernetes-validations: [{rule: oldSelf.hasValue() || self > 1, optionalOldSelf: true, reason: FieldValueForbidden}]",
		},
		"type: number":                               {"maximum: 1.2", "default: 1.5"},
		"type: boolean":                              {"default: true", "x-kubernetes-validations: [{rule: self}]"},
		"x-kubernetes-int-or-string: true":           {"default: 1", "anyOf: [{type: integer}, {type: string}]"},
		"x-kubernetes-preserve-unknown-fields: true": {"default: {a: 1}", "type: object"},

		"{type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}":   {"x-kubernetes-map-type: atomic"},
		"{type: object, x-kubernetes-embedded-resource: true, properties: {b: {type: integer, default: 1}}}": {"required: [metadata]"},
	}
	ofObjects = []string{
		"required: [a]", "minProperties: 1", "maxProperties: 2", "default: {}", "x-kubernetes-preserve-unknown-fields: true",
		"x-kubernetes-map-type: atomic", "oneOf: [{required: [a]}, {required: [b]}]", "x-kubernetes-validations: [{rule: has(self.a), fieldPath: .a}]",
	}
	ofMaps  = []string{"maxProperties: 1", "default: {}", "x-kubernetes-validations: [{rule: size(self) < 2}]"}
	ofLists = []string{
		"minItems: 1", "maxItems: 1", "default: []", "x-kubernetes-list-type: atomic", "x-kubernetes-list-type: set",
		"{x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [a]}",
	}
	ofRoots = []string{"required: [spec]", "required: [status]", "x-kubernetes-validations: [{rule: self.metadata.name != 'o1'}]"}
)

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) pick(items []string) string { return items[d.IntN(len(items))] }

func add(to *schema, feature string) {
	if err := yaml.Unmarshal([]byte(feature), to); err != nil {
		panic(err)
	}
}

// schema draws one, which now and then the API server would refuse.
func (d dice) schema(depth int) *schema {
	drawn := &schema{Nullable: d.oneIn(4)}
	var features []string
	switch kind := d.IntN(8); {
	case depth == 0 || kind < 4:
		leaf := d.pick(slices.Sorted(maps.Keys(leaves)))
		add(drawn, leaf)
		features = leaves[leaf]
	case kind < 6:
		drawn.Type, drawn.Properties = "object", d.properties(depth)
		features = ofObjects
	case kind == 6:
		drawn.Type, drawn.AdditionalProperties = "object", &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: d.schema(depth - 1)}
		features = ofMaps
	default:
		drawn.Type, drawn.Items = "array", &apiextensionsv1.JSONSchemaPropsOrArray{Schema: d.schema(depth - 1)}
		features = ofLists
	}
	for range d.IntN(3) {
		add(drawn, d.pick(features))
	}
	if drawn.XListMapKeys != nil {
		drawn.Items.Schema = &schema{Type: "object", Required: []string{"a"}, Properties: d.properties(depth)}
		drawn.Items.Schema.Properties["a"] = schema{Type: "integer"}
	}
	return drawn
}

func (d dice) properties(depth int) map[string]schema {
	properties := map[string]schema{}
	for _, name := range names {
		if name == "a" || !d.oneIn(4) {
			properties[name] = *d.schema(depth - 1)
		}
	}
	return properties
}

// changed returns a schema in which some of the fields are drawn anew.
func (d dice) changed(old schema, depth int) schema {
	next := *old.DeepCopy()
	for _, name := range names {
		field, found := next.Properties[name]
		switch {
		case !found || depth == 0:
		case d.oneIn(3):
			next.Properties[name] = *d.schema(depth - 1)
		case d.oneIn(8):
			delete(next.Properties, name)
		default:
			field.Nullable = field.Nullable != d.oneIn(4)
			next.Properties[name] = d.changed(field, depth-1)
		}
	}
	return next
}

const depth = 2

func (d dice) crd(w harness.Widgets) *apiextensionsv1.CustomResourceDefinition {
	crd := w.CRD(d.pick([]string{"v1", "v2"}))
	spec := schema{Type: "object", Properties: d.properties(depth)}
	for i := range crd.Spec.Versions {
		version := &crd.Spec.Versions[i]
		root := &schema{Type: "object", Properties: map[string]schema{"spec": spec, "status": {Type: "object", Properties: d.properties(1)}}}
		if d.oneIn(3) {
			add(root, d.pick(ofRoots))
		}
		version.Schema.OpenAPIV3Schema = root
		switch d.IntN(4) {
		case 0:
			version.Subresources = nil
		case 1:
			version.Subresources.Scale = &apiextensionsv1.CustomResourceSubresourceScale{SpecReplicasPath: ".spec.a", StatusReplicasPath: ".status.a"}
		}
		spec = d.changed(spec, depth)
	}
	return crd
}

// value draws JSON that mostly has a schema's shape.
func (d dice) value(of schema) json.RawMessage {
	var text string
	switch {
	case d.oneIn(10), of.Type == "" && !of.XIntOrString:
		text = d.pick(oddOnes)
	case of.XEmbeddedResource:
		text = d.pick(embedded)
	case of.Type == "object":
		return d.fields(of)
	case of.Type == "array":
		items := make([]json.RawMessage, d.IntN(3))
		for i := range items {
			items[i] = d.value(*of.Items.Schema)
		}
		return must(json.Marshal(items))
	case of.Type == "boolean":
		text = d.pick([]string{"true", "false"})
	case of.Type == "string", of.XIntOrString && d.oneIn(2):
		text = d.pick(texts)
	default:
		text = d.pick(numbers)
	}
	return json.RawMessage(text)
}

func (d dice) fields(of schema) json.RawMessage {
	fields := map[string]json.RawMessage{}
	for _, name := range names {
		field, declared := of.Properties[name]
		if of.AdditionalProperties != nil {
			field, declared = *of.AdditionalProperties.Schema, true
		}
		if declared != d.oneIn(4) {
			fields[name] = d.value(field)
		}
	}
	return must(json.Marshal(fields))
}

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}
