package preflight

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
)

// lostFields maps the path of each lost value to the path to report: that of the outermost field which is gone.
type lostFields map[string]string

func (l lostFields) without(other lostFields) lostFields {
	rest := maps.Clone(l)
	maps.DeleteFunc(rest, func(path, _ string) bool { return other[path] != "" })
	return rest
}

func (l lostFields) intersection(other lostFields) lostFields { return l.without(l.without(other)) }

func (l lostFields) names() []string {
	names := sets.New[string]()
	for _, name := range l {
		names.Insert(anyIndex(name))
	}
	return sets.List(names)
}

// body is all of an object that a schema decides about.
func body(item *unstructured.Unstructured) map[string]any {
	fields := maps.Clone(item.Object)
	maps.DeleteFunc(fields, func(key string, _ any) bool { return key == "apiVersion" || key == "kind" || key == "metadata" })
	return fields
}

// children returns the members of a JSON object or array by their paths, and nil for any other value.
func children(path string, value any) map[string]any {
	members := map[string]any{}
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			members[strings.TrimPrefix(path+"."+key, ".")] = member
		}
	case []any:
		for i, member := range value {
			members[fmt.Sprintf("%s[%d]", path, i)] = member
		}
	default:
		return nil
	}
	return members
}

// eachLeaf visits the scalars, and the empty objects and arrays, whose presence can be a setting too.
func eachLeaf(path string, value any, visit func(path string, value any)) {
	members := children(path, value)
	if len(members) == 0 && value != nil && path != "" {
		visit(path, value)
	}
	for _, path := range slices.Sorted(maps.Keys(members)) {
		eachLeaf(path, members[path], visit)
	}
}

// missing returns the values of before that after lacks, or has otherwise.
func missing(before, after *unstructured.Unstructured) lostFields {
	lost := lostFields{}
	var compare func(path string, before, after any)
	compare = func(path string, before, after any) {
		if reflect.DeepEqual(before, after) {
			return
		}
		members, kept := children(path, before), children(path, after)
		if members == nil || kept == nil {
			eachLeaf(path, before, func(leaf string, _ any) { lost[leaf] = path })
			return
		}
		for path, member := range members {
			compare(path, member, kept[path])
		}
	}
	compare("", body(before), body(after))
	return lost
}

// unaccounted is missing for two versions whose paths differ: a value that has moved, or that an annotation keeps, is not lost.
func unaccounted(before, after *unstructured.Unstructured) lostFields {
	lost, arrived, spare := missing(before, after), missing(after, before), map[string]int{}
	eachLeaf("", body(after), func(path string, value any) {
		if arrived[path] != "" {
			spare[fmt.Sprint(value)]++
		}
	})
	var stash string
	for key, text := range after.GetAnnotations() {
		if before.GetAnnotations()[key] != text {
			stash += text
		}
	}
	eachLeaf("", body(before), func(path string, value any) {
		switch text := fmt.Sprint(value); {
		case lost[path] == "":
		case spare[text] > 0:
			spare[text]--
			delete(lost, path)
		case text != "" && strings.Contains(stash, text):
			delete(lost, path)
		}
	})
	return lost
}

// merge adds to into, which it may change, the fields that only from has. Both are prunings of one value.
func merge(into, from any) any {
	switch members := into.(type) {
	case nil:
		return from
	case map[string]any:
		others, _ := from.(map[string]any)
		for key, other := range others {
			members[key] = merge(members[key], other)
		}
	case []any:
		others, _ := from.([]any)
		for i := range min(len(members), len(others)) {
			members[i] = merge(members[i], others[i])
		}
	}
	return into
}
