package check

import (
	"fmt"
	"slices"
	"strings"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Removal takes out the values whose type a release refuses. Left in, they would fail every
// server-side apply to their object, and every list of a typed client.
type Removal struct {
	// Version is the one in which to read and write the objects.
	Version string
	schema  *structuralschema.Structural
}

// newRemoval returns nil if only a webhook could show the objects in the shape that the release stores.
func newRemoval(live, next release) *Removal {
	version := next.Storage().Name
	schema, err := next.schema(version)
	if !live.Serves(version) {
		if version = live.ReadVersion(); live.ConvertsByWebhook() || next.ConvertsByWebhook() {
			return nil
		}
	}
	if err != nil || version == "" {
		return nil
	}
	return &Removal{version, schema.structural}
}

// From changes an object, and returns the paths of what it removed.
func (r *Removal) From(object *unstructured.Unstructured) []string {
	removed, _ := removeWrongTypes("", object.Object, r.schema)
	return slices.Compact(slices.Sorted(slices.Values(removed)))
}

// removeWrongTypes reports whether a value itself fits. A list does not if one of its items does not.
func removeWrongTypes(path string, value any, s *structuralschema.Structural) (removed []string, fits bool) {
	if s == nil || value == nil || s.Type == "" && !s.XIntOrString {
		return nil, true
	}
	switch value := value.(type) {
	case map[string]any:
		if s.Type != "object" {
			return nil, false
		}
		for key, member := range value {
			name, schema := "*", (*structuralschema.Structural)(nil)
			if property, found := s.Properties[key]; found {
				name, schema = key, &property
			} else if s.AdditionalProperties != nil {
				schema = s.AdditionalProperties.Structural
			}
			name = strings.TrimPrefix(path+"."+name, ".")
			within, fits := removeWrongTypes(name, member, schema)
			if !fits {
				delete(value, key)
				within = []string{name}
			}
			removed = append(removed, within...)
		}
		return removed, true
	case []any:
		for _, item := range value {
			within, fits := removeWrongTypes(path+"[*]", item, s.Items)
			if removed = append(removed, within...); !fits {
				return nil, false
			}
		}
		return removed, s.Type == "array"
	case string:
		return nil, s.Type == "string" || s.XIntOrString
	case int64:
		return nil, s.Type == "integer" || s.Type == "number" || s.XIntOrString
	case float64:
		return nil, s.Type == "number"
	}
	return nil, s.Type == "boolean"
}

// wrongTypes returns what the removal would take from an object.
func (r *Removal) wrongTypes(o object) (problems []problem) {
	if r == nil {
		return nil
	}
	for _, path := range r.From(o[r.Version].DeepCopy()) {
		problems = append(problems, problem{verdict: verdict.Unsafe, reason: ReasonPruned, field: path, message: fmt.Sprintf("%s has a type that the release refuses, and would be removed", path)})
	}
	return problems
}

// explains reports whether a problem is about the type of a value that these problems have removed.
func (o objectsByProblem) explains(other problem) bool {
	return other.field != "" && slices.ContainsFunc(o.sorted(), func(removed problem) bool {
		// A removal's path has * for any key of a map.
		outer, _, _ := strings.Cut(removed.field, ".*")
		return isWithin(other.field, outer)
	})
}
