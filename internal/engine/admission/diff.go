package admission

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Diff compares two objects as the API server encodes them. It returns the
// paths that after lacks, and those that it adds or alters. It leaves out what
// every write or conversion may change.
func Diff(before, after json.RawMessage) (removed, altered []string) {
	var d differ
	d.compare("", before, after)
	return d.removed, d.altered
}

type differ struct{ removed, altered []string }

func (d *differ) compare(path string, before, after json.RawMessage) {
	name := strings.TrimPrefix(path, ".")
	switch {
	case bytes.Equal(before, after), name == "apiVersion", name == "metadata.resourceVersion", name == "metadata.managedFields":
		return
	case after == nil:
		d.removed = append(d.removed, name)
		return
	}
	beforeParts, afterParts := parts(before), parts(after)
	if beforeParts == nil || afterParts == nil {
		d.altered = append(d.altered, name)
		return
	}
	steps := slices.AppendSeq(slices.Collect(maps.Keys(beforeParts)), maps.Keys(afterParts))
	slices.Sort(steps)
	for _, step := range slices.Compact(steps) {
		d.compare(path+step, beforeParts[step], afterParts[step])
	}
}

// parts returns the members of an object or an array by their path step, and nil for a scalar.
func parts(value json.RawMessage) map[string]json.RawMessage {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	steps := map[string]json.RawMessage{}
	switch {
	case json.Unmarshal(value, &fields) == nil && fields != nil:
		for name, field := range fields {
			steps["."+name] = field
		}
	case json.Unmarshal(value, &items) == nil && items != nil:
		for i, item := range items {
			steps["["+strconv.Itoa(i)+"]"] = item
		}
	default:
		return nil
	}
	return steps
}
