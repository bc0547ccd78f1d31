// Package crdschema says what a CRD's schemas do to an object, with the API server's own pruning and defaulting.
package crdschema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Schemas has a CRD's schemas by version. It is safe for concurrent use, and the zero value keeps every field.
type Schemas map[string]version

type version struct {
	text       json.RawMessage
	mayDefault bool
	// compile runs on first use: a schema can take megabytes, and equal texts need no comparing.
	compile func() (*structuralschema.Structural, error)
}

// Parse reads a CRD in JSON.
func Parse(definition []byte) (Schemas, error) {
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
	for _, v := range crd.Spec.Versions {
		text := v.Schema.OpenAPIV3Schema
		if text == nil || crd.Spec.PreserveUnknownFields {
			continue
		}
		parsed := version{
			text:       text,
			mayDefault: bytes.Contains(text, []byte(`"default"`)),
			compile:    sync.OnceValues(func() (*structuralschema.Structural, error) { return compile(text) }),
		}
		// Equal schemas share their text, which makes Same quick enough to ask for each object.
		for _, earlier := range schemas {
			if bytes.Equal(earlier.text, text) {
				parsed = earlier
			}
		}
		schemas[v.Name] = parsed
	}
	return schemas, nil
}

func compile(text json.RawMessage) (*structuralschema.Structural, error) {
	var external apiextensionsv1.JSONSchemaProps
	if err := json.Unmarshal(text, &external); err != nil {
		return nil, err
	}
	return Compile(&external)
}

// Compile returns a schema in the form that the server prunes and defaults with.
func Compile(external *apiextensionsv1.JSONSchemaProps) (*structuralschema.Structural, error) {
	var internal apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(external, &internal, nil); err != nil {
		return nil, err
	}
	structural, err := structuralschema.NewStructural(&internal)
	if err != nil {
		return nil, err
	}
	return structural, defaulting.PruneDefaults(structural)
}

func (s Schemas) structural(name string) (*structuralschema.Structural, error) {
	v, ok := s[name]
	if !ok {
		return anything(), nil
	}
	structural, err := v.compile()
	if err != nil {
		return nil, fmt.Errorf("the schema of %s: %w", name, err)
	}
	return structural, nil
}

// Same reports whether two versions have one schema.
func (s Schemas) Same(a, b string) bool { return bytes.Equal(s[a].text, s[b].text) }

// MayDrop reports whether an object that fits one version can have a field that another lacks.
func (s Schemas) MayDrop(from, to string) bool {
	if s.Same(from, to) {
		return false
	}
	kept, fromErr := s.structural(from)
	next, toErr := s.structural(to)
	return fromErr != nil || toErr != nil || Drops(kept, next)
}

// Pruned returns the paths that an object loses by passing through the versions' schemas.
func (s Schemas) Pruned(content json.RawMessage, versions ...string) (paths []string, err error) {
	var object unstructured.Unstructured
	if err := decode(content, &object); err != nil {
		return nil, err
	}
	for _, name := range versions {
		structural, err := s.structural(name)
		if err != nil {
			return nil, err
		}
		unknown, err := coerce(&object, structural)
		if err != nil {
			return nil, err
		}
		paths = append(paths, unknown...)
	}
	slices.Sort(paths)
	return paths, nil
}

// MayDefault is false for a version that has no defaults.
func (s Schemas) MayDefault(name string) bool { return s[name].mayDefault }

// Defaulted returns an object with a version's defaults, and whether that added any.
func (s Schemas) Defaulted(content json.RawMessage, name string) (_ json.RawMessage, added bool, err error) {
	var object unstructured.Unstructured
	if err := decode(content, &object); err != nil {
		return nil, false, err
	}
	structural, err := s.structural(name)
	if err != nil {
		return nil, false, err
	}
	before, err := json.Marshal(object.Object)
	if err != nil {
		return nil, false, err
	}
	defaulting.PruneNonNullableNullsWithoutDefaults(object.Object, structural)
	defaulting.Default(object.Object, structural)
	after, err := json.Marshal(object.Object)
	return after, !bytes.Equal(before, after), err
}

// decode leaves out the decoder's own error, which can quote the object.
func decode(content json.RawMessage, into *unstructured.Unstructured) error {
	if into.UnmarshalJSON(content) != nil {
		return errors.New("the object is not JSON with a kind")
	}
	return nil
}
