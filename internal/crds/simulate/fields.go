package simulate

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// LostFields maps the path of each lost value to the path to report: that of the outermost field which is gone.
type LostFields map[string]string

// Without returns the losses that other does not have.
func (l LostFields) Without(other LostFields) LostFields {
	rest := maps.Clone(l)
	maps.DeleteFunc(rest, func(path, _ string) bool { return other[path] != "" })
	return rest
}

func (l LostFields) intersection(other LostFields) LostFields { return l.Without(l.Without(other)) }

// Names returns the paths to report, sorted, with one for all the items of a list.
func (l LostFields) Names() []string {
	names := sets.New[string]()
	for _, name := range l {
		names.Insert(AnyIndex(name))
	}
	return sets.List(names)
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

// AnyIndex makes one path of those that differ only in their places in lists.
func AnyIndex(path string) string { return listIndex.ReplaceAllString(path, "[*]") }

// Body is all of an object that a schema decides about.
func Body(item *unstructured.Unstructured) map[string]any {
	fields := maps.Clone(item.Object)
	maps.DeleteFunc(fields, func(key string, _ any) bool { return crdmodel.IsImplicit(key) })
	return fields
}

// Missing returns the values of before that after lacks, or has otherwise.
func Missing(before, after *unstructured.Unstructured) LostFields {
	lost := LostFields{}
	for _, difference := range crdmodel.Diff(Body(before), Body(after)) {
		for path := range crdmodel.Leaves(difference.Path, difference.Before) {
			lost[path] = difference.Path
		}
		// A null that is pruned says as much as before. One that gives way to a default does not.
		if difference.Before == nil && !difference.Added && difference.After != nil {
			lost[difference.Path] = difference.Path
		}
	}
	return lost
}

// Unaccounted is Missing for two versions whose paths differ: a value that has moved, or that an annotation keeps, is not lost.
func Unaccounted(before, after *unstructured.Unstructured) LostFields {
	// Each value that has arrived accounts for one that has left.
	arrived := map[leaf]int{}
	later := crdmodel.Leaves("", Body(after))
	for path := range Missing(after, before) {
		arrived[leafAt(path, later[path]).identity()]++
	}
	var newAnnotations []string
	for key, text := range after.GetAnnotations() {
		if before.GetAnnotations()[key] != text {
			newAnnotations = append(newAnnotations, text)
		}
	}

	lost := Missing(before, after)
	earlier := crdmodel.Leaves("", Body(before))
	for _, path := range slices.Sorted(maps.Keys(lost)) {
		left := leafAt(path, earlier[path])
		switch {
		case arrived[left.identity()] > 0:
			arrived[left.identity()]--
			delete(lost, path)
		case len(newAnnotations) > 0 && left.keptIn(newAnnotations):
			delete(lost, path)
		}
	}
	return lost
}

// leaf is a value, and the name of the field that has it.
type leaf struct{ name, json string }

func leafAt(path string, value any) leaf {
	text, _ := json.Marshal(value) // It was decoded from JSON.
	lastStep := path[strings.LastIndex(path, ".")+1:]
	return leaf{name: AnyIndex(lastStep), json: string(text)}
}

// isDistinctive is false for values such as 1, true and "", which turn up by chance.
func (l leaf) isDistinctive() bool {
	const shortest = 4
	text := strings.Trim(l.json, `"`)
	return len(text) >= shortest && text != "true" && text != "false"
}

// identity is what must be found elsewhere to show that a leaf has moved: a distinctive value, or else the same name too.
func (l leaf) identity() leaf {
	if l.isDistinctive() {
		l.name = ""
	}
	return l
}

// keptIn reports whether annotations have a leaf: as a member of a JSON object, or as all of one's text.
func (l leaf) keptIn(annotations []string) bool {
	member := regexp.MustCompile(regexp.QuoteMeta(strconv.Quote(l.name)+":"+l.json) + `[,}]`)
	return slices.ContainsFunc(annotations, func(text string) bool {
		if member.MatchString(text) {
			return true
		}
		quoted := strings.HasPrefix(l.json, `"`) && strings.Contains(text, l.json)
		whole := text == strings.Trim(l.json, `"`)
		return l.isDistinctive() && (quoted || whole)
	})
}
