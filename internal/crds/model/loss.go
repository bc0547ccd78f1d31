package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// View is an object in one version.
type View struct {
	Version string
	JSON    json.RawMessage
}

// coerce does to an object what the API server does after each decoding and conversion. It returns the unknown fields that it removed.
func coerce(object *unstructured.Unstructured, schema *structuralschema.Structural) ([]string, error) {
	tracking := structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}
	unknown := pruning.PruneWithOptions(object.Object, schema, true, tracking)
	pruneNulls(object.Object, schema)
	options := objectmeta.CoerceOptions{DropInvalidFields: true, ReturnUnknownFieldPaths: true}
	invalid, unknownMetadata := objectmeta.CoerceWithOptions(nil, object.Object, schema, false, options)
	if invalid != nil {
		// The error itself would quote the value.
		return nil, fmt.Errorf("%s is not valid in an embedded resource", invalid.Field)
	}
	return append(unknown, unknownMetadata...), nil
}

// pass takes an object through the versions' schemas, and gives it the defaults of the last.
func (s Schemas) pass(object *unstructured.Unstructured, versions ...string) (last *structuralschema.Structural, err error) {
	for _, name := range versions {
		last, err = s.structural(name)
		if err != nil {
			return nil, err
		}
		if _, err := coerce(object, last); err != nil {
			return nil, err
		}
	}
	withDefaults(object.Object, last)
	return last, nil
}

// read returns an object as the API server would if it were stored like that, and its schema.
func (s Schemas) read(view View) (*unstructured.Unstructured, *structuralschema.Structural, error) {
	object := &unstructured.Unstructured{}
	if err := decode(view.JSON, object); err != nil {
		return nil, nil, err
	}
	schema, err := s.pass(object, view.Version)
	return object, schema, err
}

// Stored returns an object as it reads once it has been stored in a version, with no conversion webhook.
func (s Schemas) Stored(content json.RawMessage, version string) (json.RawMessage, error) {
	object, _, err := s.read(View{Version: version, JSON: content})
	if err != nil {
		return nil, err
	}
	return json.Marshal(object.Object)
}

// Dropped returns the paths of the values that an object loses when, with no conversion
// webhook, it is written through one version and stored in another.
func (s Schemas) Dropped(view View, through, storage string) ([]string, error) {
	before, schema, err := s.read(view)
	if err != nil {
		return nil, err
	}
	after := before.DeepCopy()
	if _, err := s.pass(after, through, storage); err != nil {
		return nil, err
	}
	return lostValues(before, after, schema), nil
}

// Lost returns the paths of the values in before that after lacks, or has replaced.
func (s Schemas) Lost(before, after View) ([]string, error) {
	earlier, schema, err := s.read(before)
	if err != nil {
		return nil, err
	}
	later, _, err := s.read(after)
	if err != nil {
		return nil, err
	}
	return lostValues(earlier, later, schema), nil
}

// Hidden returns the fields in etcd that the object's own version lacks, so that no request shows them.
// The retired ones are in no version of the CRD. The rest are in some other version.
func (s Schemas) Hidden(stored View) (retired, rest []string, err error) {
	hidden, err := s.Pruned(stored.JSON, stored.Version)
	if err != nil || len(hidden) == 0 {
		return nil, nil, err
	}
	retired = slices.Clone(hidden)
	for name := range s {
		lacking, err := s.Pruned(stored.JSON, name)
		if err != nil {
			return nil, nil, err
		}
		retired = slices.DeleteFunc(retired, func(path string) bool {
			return !slices.ContainsFunc(lacking, func(parent string) bool { return Within(path, parent) })
		})
	}
	rest = slices.DeleteFunc(hidden, func(path string) bool { return slices.Contains(retired, path) })
	return retired, rest, nil
}

// Pruned returns the paths that an object loses by passing through the versions' schemas.
func (s Schemas) Pruned(content json.RawMessage, versions ...string) ([]string, error) {
	var object unstructured.Unstructured
	if err := decode(content, &object); err != nil {
		return nil, err
	}
	var paths []string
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
	pruneNulls(object.Object, structural)
	withDefaults(object.Object, structural)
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
