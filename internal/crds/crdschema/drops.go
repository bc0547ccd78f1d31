package crdschema

import structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"

func anything() *structuralschema.Structural {
	return &structuralschema.Structural{Extensions: structuralschema.Extensions{XPreserveUnknownFields: true}}
}

func keepsAnything(s *structuralschema.Structural) bool {
	return s.XPreserveUnknownFields && len(s.Properties) == 0 && s.AdditionalProperties == nil && s.Items == nil
}

// Drops is MayDrop for two results of Compile.
func Drops(from, to *structuralschema.Structural) bool { return drops(from, to, true) }

// drops errs on the side of yes, which only costs a look at each object.
func drops(from, to *structuralschema.Structural, root bool) bool {
	switch {
	case from == nil:
		return false
	case to == nil:
		return true
	case to.Default.Object != nil && !to.Nullable && (from.Nullable || keepsAnything(from)): // A null becomes the default.
		return true
	case to.XEmbeddedResource && !from.XEmbeddedResource && !root: // Its metadata loses what ObjectMeta lacks.
		return true
	case keepsAnything(to):
		return false
	case from.XEmbeddedResource && !to.XEmbeddedResource:
		return true
	}
	for _, properties := range []map[string]structuralschema.Structural{from.Properties, to.Properties} {
		for name := range properties {
			neverPruned := root && isImplicit(name)
			if !neverPruned && drops(field(from, name), field(to, name), false) {
				return true
			}
		}
	}
	return drops(otherFields(from), otherFields(to), false) || from.Type != "object" && drops(items(from), items(to), false)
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

// items inherit the keeping of unknown fields from their list.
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
