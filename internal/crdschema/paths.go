package crdschema

import (
	"slices"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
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
		if !hasPath(schema, path) {
			lacking.Insert(path)
		}
	}
	return lacking, nil
}

func hasPath(schema *structuralschema.Structural, path fieldpath.Path) bool {
	for i, step := range path {
		isResource := i == 0 || schema.XEmbeddedResource
		switch {
		case step.FieldName == nil:
			schema = items(schema)
		case isResource && isImplicit(*step.FieldName):
			return true
		default:
			schema = field(schema, *step.FieldName)
		}
		if schema == nil {
			return false
		}
	}
	return true
}

// isImplicit reports whether every resource has a field, whatever its schema says.
func isImplicit(name string) bool {
	return slices.Contains([]string{"apiVersion", "kind", "metadata"}, name)
}
