package model

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"

	kubejson "k8s.io/apimachinery/pkg/util/json"
)

// Difference is a place at which two decoded JSON values differ. Its values must never be shown.
type Difference struct {
	// Path is spelt as in spec.ports[0].name. It is empty for the values as a whole.
	Path          string
	Before, After any
	// Added and Removed tell an absent value from a null.
	Added, Removed bool

	// field is the last step of Path, unless that is an index.
	field string
}

// Diff returns the innermost places at which two decoded JSON values differ, sorted at each level. Lists are compared by index.
// It does not look at or below the ignored paths.
func Diff(before, after any, ignored ...string) []Difference {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	return Difference{Before: before, After: after}.innermost(ignored)
}

func (d Difference) innermost(ignored []string) []Difference {
	if slices.Contains(ignored, d.Path) {
		return nil
	}
	if !isContainer(d.Before) || !isContainer(d.After) {
		return []Difference{d}
	}
	var all []Difference
	for _, part := range d.parts() {
		all = append(all, part.innermost(ignored)...)
	}
	return all
}

// parts returns the fields or items that differ, one level down.
func (d Difference) parts() []Difference {
	before := members(d.Path, d.Before)
	after := members(d.Path, d.After)
	var parts []Difference
	for path, old := range before {
		next, kept := after[path]
		if !kept || !reflect.DeepEqual(old.content, next.content) {
			parts = append(parts, Difference{Path: path, Before: old.content, After: next.content, Removed: !kept, field: old.field})
		}
	}
	for path, next := range after {
		if _, existed := before[path]; !existed {
			parts = append(parts, Difference{Path: path, After: next.content, Added: true, field: next.field})
		}
	}
	slices.SortFunc(parts, func(a, b Difference) int { return strings.Compare(a.Path, b.Path) })
	return parts
}

// member is a field of an object, or an item of a list.
type member struct {
	field   string
	content any
}

// members returns what a JSON object or array holds, by path.
func members(path string, content any) map[string]member {
	byPath := map[string]member{}
	switch content := content.(type) {
	case map[string]any:
		if path != "" {
			path += "."
		}
		for name, field := range content {
			byPath[path+name] = member{field: name, content: field}
		}
	case []any:
		for i, item := range content {
			byPath[path+"["+strconv.Itoa(i)+"]"] = member{content: item}
		}
	}
	return byPath
}

func isContainer(content any) bool {
	switch content.(type) {
	case map[string]any, []any:
		return true
	}
	return false
}

// Leaves returns, by path, the scalars in the value at a path. Empty objects and arrays count too, since their presence
// can be a setting. Nulls do not.
func Leaves(path string, content any) map[string]any {
	leaves := map[string]any{}
	var collect func(path string, content any)
	collect = func(path string, content any) {
		inner := members(path, content)
		if len(inner) == 0 && content != nil && path != "" {
			leaves[path] = content
		}
		for path, member := range inner {
			collect(path, member.content)
		}
	}
	collect(path, content)
	return leaves
}

// ChangedPaths compares two objects as the API server encodes them. It returns the paths that after lacks, and those
// that it adds or alters. It leaves out what every write or conversion may change.
func ChangedPaths(before, after json.RawMessage) (removed, altered []string) {
	if bytes.Equal(before, after) {
		return nil, nil
	}
	if after == nil {
		return []string{""}, nil
	}
	var earlier, later any
	if kubejson.Unmarshal(before, &earlier) != nil || kubejson.Unmarshal(after, &later) != nil {
		return nil, []string{""}
	}
	for _, difference := range Diff(earlier, later, "apiVersion", "metadata.resourceVersion", "metadata.managedFields") {
		if difference.Removed {
			removed = append(removed, difference.Path)
		} else {
			altered = append(altered, difference.Path)
		}
	}
	return removed, altered
}

// Overlap reports whether two paths are the same, or one leads into the other.
func Overlap(a, b string) bool { return Within(a, b) || Within(b, a) }

// Within reports whether a path is that of parent, or of something in it.
func Within(path, parent string) bool {
	rest, found := strings.CutPrefix(path, parent)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}
