package model

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// lostValues compares values by their place, never by their text, so that it holds for 1, true and "" too.
func lostValues(before, after *unstructured.Unstructured, schema *structuralschema.Structural) []string {
	fields := maps.Clone(before.Object)
	delete(fields, "apiVersion")
	delete(fields, "metadata")
	lost := Difference{Before: fields, After: after.Object}.losses(schema)

	// Of metadata, conversion can change only labels and annotations.
	labels := after.GetLabels()
	for name, text := range before.GetLabels() {
		if kept, found := labels[name]; !found || kept != text {
			lost = append(lost, "metadata.labels."+name)
		}
	}
	// Webhooks keep what a version cannot hold in an annotation, whose text they write anew each time.
	annotations := after.GetAnnotations()
	for name := range before.GetAnnotations() {
		if _, found := annotations[name]; !found {
			lost = append(lost, "metadata.annotations."+name)
		}
	}
	slices.Sort(lost)
	return lost
}

// losses returns the paths in a difference that lose a value. The schema, which is that of Before, shows what does not.
func (d Difference) losses(schema *structuralschema.Structural) []string {
	switch before := d.Before.(type) {
	case map[string]any:
		if _, isMap := d.After.(map[string]any); isMap {
			return d.lostFields(schema)
		}
	case []any:
		after, isList := d.After.([]any)
		filled := len(before) == 0 && len(after) > 0
		if isList && !filled {
			return d.lostItems(schema, after)
		}
	default:
		if reflect.DeepEqual(before, d.After) || respelled(before, d.After) {
			return nil
		}
	}
	return []string{d.Path}
}

func (d Difference) lostFields(schema *structuralschema.Structural) []string {
	var lost []string
	for _, part := range d.parts() {
		fieldSchema := orAnything(field(schema, part.field))
		switch {
		case part.Added:
		case part.After != nil:
			lost = append(lost, part.losses(fieldSchema)...)
		case !part.wasEmpty(fieldSchema) && !isDefault(part.Before, fieldSchema):
			lost = append(lost, part.Path)
		}
	}
	return lost
}

func (d Difference) lostItems(schema *structuralschema.Structural, after []any) []string {
	unordered := schema.XListType != nil && *schema.XListType != "atomic"
	itemSchema := orAnything(items(schema))
	var lost []string
	for _, item := range d.parts() {
		keeps := func(other any) bool {
			return len(Difference{Path: item.Path, Before: item.Before, After: other}.losses(itemSchema)) == 0
		}
		switch {
		case item.Added:
		case !item.Removed && keeps(item.After):
		case unordered && slices.ContainsFunc(after, keeps):
		case item.Removed:
			lost = append(lost, item.Path)
		default:
			lost = append(lost, item.losses(itemSchema)...)
		}
	}
	return lost
}

// wasEmpty reports whether Before says no more than its absence would. An empty struct does say more, as in "emptyDir: {}".
func (d Difference) wasEmpty(schema *structuralschema.Structural) bool {
	switch content := d.Before.(type) {
	case nil:
		return true
	case []any:
		return len(content) == 0
	case map[string]any:
		isMetadataMap := strings.HasSuffix(d.Path, "metadata.labels") || strings.HasSuffix(d.Path, "metadata.annotations")
		return len(content) == 0 && (schema.AdditionalProperties != nil || isMetadataMap)
	default:
		return false
	}
}

// isDefault reports whether a value is what the server fills in for an absent field.
func isDefault(content any, schema *structuralschema.Structural) bool {
	if schema.Default.Object == nil {
		return false
	}
	filled := withDefaults(runtime.DeepCopyJSONValue(schema.Default.Object), schema)
	return reflect.DeepEqual(content, filled)
}

// respelled reports whether after is how Kubernetes' Go types write the quantity, duration or time in before.
// A webhook that decodes into such types rewrites every one.
func respelled(before, after any) bool {
	canonical, isText := after.(string)
	if !isText {
		return false
	}
	text := fmt.Sprint(before)
	quantity, err := resource.ParseQuantity(text)
	if err == nil && quantity.String() == canonical {
		return true
	}
	duration, err := time.ParseDuration(text)
	if err == nil && duration.String() == canonical {
		return true
	}
	instant, err := time.Parse(time.RFC3339, text)
	return err == nil && instant.UTC().Format(time.RFC3339Nano) == canonical
}

func orAnything(schema *structuralschema.Structural) *structuralschema.Structural {
	if schema == nil {
		return anything()
	}
	return schema
}
