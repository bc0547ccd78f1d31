package check

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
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
	maps.DeleteFunc(fields, func(key string, _ any) bool { return isTypeOrObjectMeta(key) })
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

// leaf is a value, and the name of the field that has it.
type leaf struct{ name, json string }

func leafAt(path string, value any) leaf {
	text, _ := json.Marshal(value) // It was decoded from JSON.
	return leaf{name: anyIndex(path[strings.LastIndex(path, ".")+1:]), json: string(text)}
}

// identity is what must be found elsewhere to show that a leaf has moved. Values such as 1, true and ""
// turn up by chance, so those count only under the same name.
func (l leaf) identity() leaf {
	const shortest = 4
	if text := strings.Trim(l.json, `"`); len(text) >= shortest && text != "true" && text != "false" {
		l.name = ""
	}
	return l
}

// keptIn reports whether annotations have a leaf: as a member of a JSON object, or as all of one's text.
func (l leaf) keptIn(annotations []string) bool {
	member := regexp.MustCompile(regexp.QuoteMeta(strconv.Quote(l.name)+":"+l.json) + `[,}]`)
	distinctive := l.identity().name == ""
	return slices.ContainsFunc(annotations, func(text string) bool {
		quoted := strings.HasPrefix(l.json, `"`) && strings.Contains(text, l.json)
		return member.MatchString(text) || distinctive && (quoted || text == strings.Trim(l.json, `"`))
	})
}

// unaccounted is missing for two versions whose paths differ: a value that has moved, or that an annotation keeps, is not lost.
func unaccounted(before, after *unstructured.Unstructured) lostFields {
	lost, arrived, spare := missing(before, after), missing(after, before), map[leaf]int{}
	eachLeaf("", body(after), func(path string, value any) {
		if arrived[path] != "" {
			spare[leafAt(path, value).identity()]++
		}
	})
	var stash []string
	for key, text := range after.GetAnnotations() {
		if before.GetAnnotations()[key] != text {
			stash = append(stash, text)
		}
	}
	eachLeaf("", body(before), func(path string, value any) {
		if lost[path] == "" {
			return
		}
		switch left := leafAt(path, value); {
		case spare[left.identity()] > 0:
			spare[left.identity()]--
			delete(lost, path)
		case len(stash) > 0 && left.keptIn(stash):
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
