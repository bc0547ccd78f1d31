package simulate

import (
	"slices"
	"strings"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Removal takes out the values whose type a release refuses. Left in, they would fail every
// server-side apply to their object, and every list of a typed client.
type Removal struct {
	// Version is the one in which to read and write the objects.
	Version string
	schema  *structuralschema.Structural
}

// NewRemoval returns nil if only a webhook could show the objects in the shape that the release stores.
func NewRemoval(live, next Server) *Removal {
	version := next.Storage().Name
	schema, err := next.schema(version)
	if err != nil {
		return nil
	}
	if !live.Serves(version) {
		version = live.ReadVersion()
		if version == "" || live.ConvertsByWebhook() || next.ConvertsByWebhook() {
			return nil
		}
	}
	return &Removal{Version: version, schema: schema.structural}
}

// From changes an object, and returns the paths of what it removed. They have * for any key of a map, and any index.
func (r *Removal) From(object *unstructured.Unstructured) []string {
	removed, _ := removeWrongTypes("", object.Object, r.schema)
	return slices.Compact(slices.Sorted(slices.Values(removed)))
}

// removeWrongTypes reports whether a value itself fits. A list does not if one of its items does not.
func removeWrongTypes(path string, value any, schema *structuralschema.Structural) (removed []string, fits bool) {
	if schema == nil || value == nil {
		return nil, true
	}
	if schema.Type == "" && !schema.XIntOrString {
		return nil, true
	}
	switch value := value.(type) {
	case map[string]any:
		if schema.Type != "object" {
			return nil, false
		}
		return removeWrongFields(path, value, schema), true
	case []any:
		for _, item := range value {
			within, fits := removeWrongTypes(path+"[*]", item, schema.Items)
			if !fits {
				return nil, false
			}
			removed = append(removed, within...)
		}
		return removed, schema.Type == "array"
	case string:
		return nil, schema.Type == "string" || schema.XIntOrString
	case int64:
		return nil, schema.Type == "integer" || schema.Type == "number" || schema.XIntOrString
	case float64:
		return nil, schema.Type == "number"
	}
	return nil, schema.Type == "boolean"
}

func removeWrongFields(path string, fields map[string]any, parent *structuralschema.Structural) []string {
	var removed []string
	for key, member := range fields {
		name := "*"
		var schema *structuralschema.Structural
		if property, found := parent.Properties[key]; found {
			name = key
			schema = &property
		} else if parent.AdditionalProperties != nil {
			schema = parent.AdditionalProperties.Structural
		}
		name = strings.TrimPrefix(path+"."+name, ".")
		within, fits := removeWrongTypes(name, member, schema)
		if !fits {
			delete(fields, key)
			within = []string{name}
		}
		removed = append(removed, within...)
	}
	return removed
}
