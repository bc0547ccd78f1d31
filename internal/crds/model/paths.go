package model

import (
	"slices"
	"strings"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Lacking returns the paths of a managedFields entry that a version has no place for.
func (s Schemas) Lacking(version string, owned *fieldpath.Set) (*fieldpath.Set, error) {
	schema, err := s.structural(version)
	if err != nil {
		return nil, err
	}
	lacking := fieldpath.NewSet()
	for path := range owned.All() {
		if at(schema, path) == nil {
			lacking.Insert(path)
		}
	}
	return lacking, nil
}

// LackingFields names the outermost fields of what Lacking returns. The keys of lists and maps are left out, being values.
func (s Schemas) LackingFields(version string, owned *fieldpath.Set) ([]string, error) {
	root, err := s.structural(version)
	if err != nil {
		return nil, err
	}
	names := sets.New[string]()
	for path := range owned.All() {
		if at(root, path) == nil {
			names.Insert(firstLacking(root, path))
		}
	}
	return sets.List(names), nil
}

// firstLacking spells a path up to the first step for which a schema has no place.
func firstLacking(root *structuralschema.Structural, path fieldpath.Path) string {
	name := ""
	for i, step := range path {
		parent := at(root, path[:i])
		switch {
		case parent == nil:
			return strings.TrimPrefix(name, ".")
		case step.FieldName == nil:
			name += "[*]"
		case isMapKey(parent, *step.FieldName):
			name += ".*"
		default:
			name += "." + *step.FieldName
		}
	}
	return strings.TrimPrefix(name, ".")
}

func isMapKey(parent *structuralschema.Structural, name string) bool {
	_, declared := parent.Properties[name]
	return !declared && parent.AdditionalProperties != nil
}

// NarrowedAtomics returns the atomic lists and structs that an entry owns, in which one version can hold
// more than another. Their paths have the names of fields only, with nothing for the items of lists.
func (s Schemas) NarrowedAtomics(from, to string, owned *fieldpath.Set) (paths []string, err error) {
	before, err := s.structural(from)
	if err != nil {
		return nil, err
	}
	after, err := s.structural(to)
	if err != nil {
		return nil, err
	}
	for path := range owned.Leaves().All() {
		schema := at(before, path)
		narrowed := schema != nil && isAtomic(schema) && drops(schema, at(after, path), false)
		if !narrowed {
			continue
		}
		var names []string
		for _, step := range path {
			if step.FieldName != nil {
				names = append(names, *step.FieldName)
			}
		}
		paths = append(paths, strings.Join(names, "."))
	}
	return slices.Compact(paths), nil
}

func isAtomic(schema *structuralschema.Structural) bool {
	if schema.Type == "array" {
		return schema.XListType == nil || *schema.XListType == "atomic"
	}
	return schema.XMapType != nil && *schema.XMapType == "atomic"
}

// at returns the schema at a path, or nil if there is no place for it.
func at(schema *structuralschema.Structural, path fieldpath.Path) *structuralschema.Structural {
	for i, step := range path {
		isResource := i == 0 || schema.XEmbeddedResource
		switch {
		case step.FieldName == nil:
			schema = items(schema)
		case isResource && IsImplicit(*step.FieldName):
			return anything()
		default:
			schema = field(schema, *step.FieldName)
		}
		if schema == nil {
			return nil
		}
	}
	return schema
}

// IsImplicit reports whether every resource has a field, whatever its schema says.
func IsImplicit(name string) bool {
	return slices.Contains([]string{"apiVersion", "kind", "metadata"}, name)
}
