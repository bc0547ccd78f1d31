package model

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
)

// Schemas has a CRD's schemas by version. It is safe for concurrent use, and the zero value keeps every field.
//
// Versions with equal schemas share one entry, which makes Same quick enough to ask for each object.
type Schemas map[string]*versionSchema

type versionSchema struct {
	mayDefault bool
	// compile runs on first use: a schema can take megabytes, and equal ones need no comparing.
	compile func() (*structuralschema.Structural, error)
	// dropsInto remembers the answers of MayDrop, by the other *versionSchema.
	dropsInto sync.Map
}

// ParseSchemas reads the schemas of a CRD in JSON. It decodes none before it is needed.
func ParseSchemas(definition []byte) (Schemas, error) {
	var crd struct {
		Spec struct {
			PreserveUnknownFields bool
			Versions              []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema json.RawMessage }
			}
		}
	}
	if err := json.Unmarshal(definition, &crd); err != nil {
		return nil, err
	}
	schemas := Schemas{}
	byText := map[string]*versionSchema{}
	for _, version := range crd.Spec.Versions {
		text := version.Schema.OpenAPIV3Schema
		if text == nil || crd.Spec.PreserveUnknownFields {
			continue
		}
		if byText[string(text)] == nil {
			byText[string(text)] = &versionSchema{
				mayDefault: bytes.Contains(text, []byte(`"default"`)),
				compile:    sync.OnceValues(func() (*structuralschema.Structural, error) { return compileText(text) }),
			}
		}
		schemas[version.Name] = byText[string(text)]
	}
	return schemas, nil
}

// schemasOf is ParseSchemas for versions whose schemas are decoded already.
func schemasOf(versions []Version) Schemas {
	schemas := Schemas{}
	for i, version := range versions {
		twin := slices.IndexFunc(versions[:i], func(earlier Version) bool { return reflect.DeepEqual(earlier.Schema, version.Schema) })
		if twin >= 0 {
			schemas[version.Name] = schemas[versions[twin].Name]
			continue
		}
		schemas[version.Name] = &versionSchema{
			mayDefault: true, // There is no text to search.
			compile:    sync.OnceValues(func() (*structuralschema.Structural, error) { return compile(version.Schema) }),
		}
	}
	return schemas
}

func compileText(text json.RawMessage) (*structuralschema.Structural, error) {
	var external apiextensionsv1.JSONSchemaProps
	if err := json.Unmarshal(text, &external); err != nil {
		return nil, err
	}
	return compile(&external)
}

// compile returns a schema in the form that the server prunes and defaults with.
func compile(external *apiextensionsv1.JSONSchemaProps) (*structuralschema.Structural, error) {
	var internal apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(external, &internal, nil); err != nil {
		return nil, err
	}
	structural, err := structuralschema.NewStructural(&internal)
	if err != nil {
		return nil, err
	}
	return structural, pruneDefaults(structural)
}

func (s Schemas) structural(version string) (*structuralschema.Structural, error) {
	if s[version] == nil {
		return anything(), nil
	}
	structural, err := s[version].compile()
	if err != nil {
		return nil, fmt.Errorf("the schema of %s: %w", version, err)
	}
	return structural, nil
}

// Same reports whether two versions have one schema.
func (s Schemas) Same(a, b string) bool { return s[a] == s[b] }

// MayDefault is false only for a version that has no defaults.
func (s Schemas) MayDefault(version string) bool { return s[version] != nil && s[version].mayDefault }

// MayDrop reports whether an object that fits one version can have a field that another lacks.
func (s Schemas) MayDrop(from, to string) bool {
	if s.Same(from, to) {
		return false
	}
	if s[from] == nil {
		return s.mayDrop(from, to)
	}
	answer, known := s[from].dropsInto.Load(s[to])
	if !known {
		answer = s.mayDrop(from, to)
		s[from].dropsInto.Store(s[to], answer)
	}
	return answer == true
}

func (s Schemas) mayDrop(from, to string) bool {
	before, fromErr := s.structural(from)
	after, toErr := s.structural(to)
	return fromErr != nil || toErr != nil || drops(before, after, true)
}

// SchemaMayDrop is Schemas.MayDrop for two schemas that are in no CRD.
func SchemaMayDrop(from, to *apiextensionsv1.JSONSchemaProps) bool {
	return schemasOf([]Version{{Name: "from", Schema: from}, {Name: "to", Schema: to}}).MayDrop("from", "to")
}

// MayDrop is Schemas.MayDrop for a result of WithSchemas. A version that the CRD lacks may hold anything, and keeps nothing.
func (d *Definition) MayDrop(from, to string) bool {
	return d.Has(from) != d.Has(to) || d.Schemas.MayDrop(from, to)
}

// NeedsWebhook reports whether an object may need more than another apiVersion to go from one version to the other.
// It takes a result of WithSchemas.
func (d *Definition) NeedsWebhook(from, to string) bool {
	return d.ConvertsByWebhook() && d.Has(from) && !d.Schemas.Same(from, to)
}
