package model

import (
	"errors"
	"fmt"
	"slices"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/runtime"
)

// The API server's own package for all this, schema/defaulting, also validates defaults, and so imports CEL.
// pkg/migrator links this package and must not link CEL, so the three rules that it needs are written out here.
// A test compares them with the server's on random schemas and objects. Code above the engine uses the server's.

// declaredField returns the schema that is written down for a field, or nil. Defaults and nulls go by nothing else.
func declaredField(schema *structuralschema.Structural, name string) *structuralschema.Structural {
	if property, declared := schema.Properties[name]; declared {
		return &property
	}
	if schema.AdditionalProperties != nil {
		return schema.AdditionalProperties.Structural
	}
	return nil
}

// withDefaults fills in absent fields, and replaces the nulls that are not allowed. It changes a map or a list in place.
func withDefaults(content any, schema *structuralschema.Structural) any {
	if schema == nil {
		return content
	}
	if content == nil && !schema.Nullable {
		content = runtime.DeepCopyJSONValue(schema.Default.Object)
	}
	switch content := content.(type) {
	case []any:
		for i, item := range content {
			content[i] = withDefaults(item, schema.Items)
		}
	case map[string]any:
		for name, property := range schema.Properties {
			if _, present := content[name]; !present && property.Default.Object != nil {
				content[name] = runtime.DeepCopyJSONValue(property.Default.Object)
			}
		}
		for name, member := range content {
			content[name] = withDefaults(member, declaredField(schema, name))
		}
	}
	return content
}

// pruneNulls removes the fields whose null is not allowed, unless a default is going to replace it. Items of lists stay.
func pruneNulls(content any, schema *structuralschema.Structural) {
	if schema == nil {
		return
	}
	switch content := content.(type) {
	case []any:
		for _, item := range content {
			pruneNulls(item, schema.Items)
		}
	case map[string]any:
		for name, member := range content {
			declared := declaredField(schema, name)
			pruneNulls(member, declared)
			forbidsNull := declared != nil && !declared.Nullable
			if member == nil && forbidsNull && declared.Default.Object == nil {
				delete(content, name)
			}
		}
	}
}

// pruneDefaults takes out of a schema's defaults what the server would prune from an object.
func pruneDefaults(root *structuralschema.Structural) error {
	if err := pruneDefaultsBelow(root, root, nil); err != nil {
		return fmt.Errorf("failed to prune default value: %w", err)
	}
	return nil
}

// place leads from the root of an object to a value. Each step is the name of a field, or nil for the item of a list.
type place []*string

func (p place) then(step *string) place { return append(slices.Clip(p), step) }

func pruneDefaultsBelow(root, schema *structuralschema.Structural, at place) error {
	if schema == nil {
		return nil
	}
	if schema.Default.Object != nil {
		pruned, err := prunedAt(root, at, schema.Default.Object)
		if err != nil {
			return err
		}
		schema.Default.Object = pruned
	}
	for name, property := range schema.Properties {
		if err := pruneDefaultsBelow(root, &property, at.then(&name)); err != nil {
			return err
		}
		schema.Properties[name] = property
	}
	if schema.AdditionalProperties != nil {
		if err := pruneDefaultsBelow(root, schema.AdditionalProperties.Structural, at.then(new("*"))); err != nil {
			return err
		}
	}
	return pruneDefaultsBelow(root, schema.Items, at.then(nil))
}

// prunedAt returns what is left of a value in an object that has nothing else. The place matters, since
// the metadata of a resource is pruned by the fields of ObjectMeta, whatever the schema says.
func prunedAt(root *structuralschema.Structural, at place, content any) (any, error) {
	for _, step := range slices.Backward(at) {
		if step == nil {
			content = []any{content}
		} else {
			content = map[string]any{*step: content}
		}
	}
	if _, isObject := content.(map[string]any); !isObject {
		return nil, errors.New("the root is not an object")
	}
	if invalid := objectmeta.Coerce(nil, content, root, true, true); invalid != nil {
		return nil, invalid
	}
	pruning.Prune(content, root, true)
	for _, step := range at {
		fields, _ := content.(map[string]any)
		list, _ := content.([]any)
		switch {
		case step != nil:
			content = fields[*step]
		case len(list) > 0:
			content = list[0]
		default:
			return nil, nil
		}
	}
	return content, nil
}
