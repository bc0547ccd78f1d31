package model

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// ConvertOwnership returns what a managedFields entry owns in another version, given the object as the API server
// converts it to each. A field that has moved is found by its value, and lost names those that cannot be.
// from is nil if the entry's version cannot be read.
func ConvertOwnership(fields *metav1.FieldsV1, from, to []byte) (_ *metav1.FieldsV1, lost []string, err error) {
	var owned fieldpath.Set
	if fields == nil {
		return nil, nil, nil
	}
	if err := owned.FromJSON(bytes.NewReader(fields.GetRawBytes())); err != nil {
		return nil, nil, err
	}
	var before value.Value
	after, err := value.FromJSON(to)
	if err == nil && from != nil {
		before, err = value.FromJSON(from)
	}
	if err != nil {
		return nil, nil, errors.New("the object is not JSON") // The decoder's error can quote it.
	}
	converted := fieldpath.NewSet()
	for path := range owned.All() {
		moved, followed := follow(path, before, after)
		if !followed {
			moved = path
			lost = append(lost, strings.TrimPrefix(path.String(), "."))
		}
		if moved != nil {
			converted.Insert(moved)
		}
	}
	if converted.Equals(&owned) {
		return fields, lost, nil
	}
	raw, err := converted.ToJSON()
	return metav1.NewFieldsV1(string(raw)), lost, err
}

// follow returns where a path is after conversion, or nil if nothing is left of it to own.
func follow(path fieldpath.Path, before, after value.Value) (_ fieldpath.Path, followed bool) {
	switch {
	case lookUp(after, path) != nil, before != nil && lookUp(before, path) == nil:
		return path, true
	case before == nil:
		return nil, false
	}
	// A field moves within its list item, or within the object.
	scope, missing := 0, 0
	for ; lookUp(after, path[:missing+1]) != nil; missing++ {
		if path[missing].FieldName == nil {
			scope = missing + 1
		}
	}
	if path[missing].FieldName == nil {
		return nil, false
	}
	old := lookUp(before, path[:scope])
	converted := lookUp(after, path[:scope])
	arrived := fieldsOnlyIn(converted, old, nil)
	left := fieldsOnlyIn(old, converted, nil)
	if len(arrived) == 0 {
		return nil, true // Conversion drops it.
	}
	for end := missing + 1; end <= len(path) && path[end-1].FieldName != nil; end++ {
		wanted := lookUp(before, path[:end])
		sources := holding(old, left, wanted)
		targets := holding(converted, arrived, wanted)
		if len(sources) > 1 || len(targets) > 1 { // Equal values are told apart only by a name that has stayed.
			otherName := func(p fieldpath.Path) bool { return !p[len(p)-1].Equals(path[end-1]) }
			sources = slices.DeleteFunc(sources, otherName)
			targets = slices.DeleteFunc(targets, otherName)
		}
		if len(sources) == 1 && len(targets) == 1 {
			return slices.Concat(path[:scope], targets[0], path[end:]), true
		}
	}
	// A map itself need not be found: each of its fields has a path of its own, and is followed by that.
	throughList := slices.ContainsFunc(path[missing:], func(step fieldpath.PathElement) bool { return step.FieldName == nil })
	return nil, lookUp(before, path).IsMap() && !throughList
}

// fieldsOnlyIn returns the paths through maps that one value has and the other lacks. Metadata is not converted.
func fieldsOnlyIn(one, other value.Value, prefix fieldpath.Path) (paths []fieldpath.Path) {
	if one == nil || !one.IsMap() {
		return nil
	}
	for _, name := range fieldNames(one) {
		step := fieldpath.Path{fieldpath.FieldNameElement(name)}
		if prefix == nil && name == "metadata" {
			continue
		}
		path := slices.Concat(prefix, step)
		counterpart := lookUp(other, step)
		if counterpart == nil {
			paths = append(paths, path)
		}
		paths = append(paths, fieldsOnlyIn(lookUp(one, step), counterpart, path)...)
	}
	return paths
}

func fieldNames(v value.Value) (names []string) {
	v.AsMap().Iterate(func(name string, _ value.Value) bool {
		names = append(names, name)
		return true
	})
	return names
}

// holding returns the paths at which root has the wanted value.
func holding(root value.Value, paths []fieldpath.Path, wanted value.Value) []fieldpath.Path {
	return slices.DeleteFunc(slices.Clone(paths), func(path fieldpath.Path) bool { return !value.Equals(lookUp(root, path), wanted) })
}

// lookUp returns the value at a path, or nil.
func lookUp(v value.Value, path fieldpath.Path) value.Value {
	if v == nil || len(path) == 0 {
		return v
	}
	step := path[0]
	if step.FieldName != nil && v.IsMap() {
		if field, found := v.AsMap().Get(*step.FieldName); found {
			return lookUp(field, path[1:])
		}
	} else if v.IsList() {
		for i := range v.AsList().Length() {
			item := v.AsList().At(i)
			if selects(step, i, item) {
				return lookUp(item, path[1:])
			}
		}
	}
	return nil
}

func selects(step fieldpath.PathElement, index int, item value.Value) bool {
	switch {
	case step.Key != nil:
		return !slices.ContainsFunc(*step.Key, func(key value.Field) bool {
			field := lookUp(item, fieldpath.Path{fieldpath.FieldNameElement(key.Name)})
			return field == nil || !value.Equals(field, key.Value)
		})
	case step.Value != nil:
		return value.Equals(item, *step.Value)
	}
	return step.Index != nil && *step.Index == index
}
