package model

import structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"

func anything() *structuralschema.Structural {
	return &structuralschema.Structural{Extensions: structuralschema.Extensions{XPreserveUnknownFields: true}}
}

func keepsAnything(s *structuralschema.Structural) bool {
	return s.XPreserveUnknownFields && len(s.Properties) == 0 && s.AdditionalProperties == nil && s.Items == nil
}

// drops reports whether a value that fits one schema can lose something in another.
// It errs on the side of yes, which only costs a look at each object.
func drops(from, to *structuralschema.Structural, root bool) bool {
	if from == nil {
		return false
	}
	if to == nil {
		return true
	}
	mayBeNull := from.Nullable || keepsAnything(from)
	replacesNull := to.Default.Object != nil && !to.Nullable
	becomesEmbedded := to.XEmbeddedResource && !from.XEmbeddedResource && !root
	switch {
	case mayBeNull && replacesNull:
		return true
	case becomesEmbedded: // Its metadata loses what ObjectMeta lacks.
		return true
	case keepsAnything(to):
		return false
	case from.XEmbeddedResource && !to.XEmbeddedResource:
		return true
	}
	for _, properties := range []map[string]structuralschema.Structural{from.Properties, to.Properties} {
		for name := range properties {
			neverPruned := root && IsImplicit(name)
			if !neverPruned && drops(field(from, name), field(to, name), false) {
				return true
			}
		}
	}
	if drops(otherFields(from), otherFields(to), false) {
		return true
	}
	return from.Type != "object" && drops(items(from), items(to), false)
}

// field returns the schema of a field, or nil if the field is pruned.
func field(s *structuralschema.Structural, name string) *structuralschema.Structural {
	if property, ok := s.Properties[name]; ok {
		return &property
	}
	return otherFields(s)
}

func otherFields(s *structuralschema.Structural) *structuralschema.Structural {
	switch {
	case s.AdditionalProperties != nil && s.AdditionalProperties.Structural != nil:
		return s.AdditionalProperties.Structural
	case s.AdditionalProperties != nil:
		return &structuralschema.Structural{}
	case s.XPreserveUnknownFields:
		return anything()
	}
	return nil
}

// items returns the schema of a list's items. If the list keeps unknown fields, so do they.
func items(s *structuralschema.Structural) *structuralschema.Structural {
	if !s.XPreserveUnknownFields {
		return s.Items
	}
	if s.Items == nil {
		return anything()
	}
	item := *s.Items
	item.XPreserveUnknownFields = true
	return &item
}
