package crdschema

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// value is a part of a decoded object, with what its schema says about it.
type value struct {
	path    string
	content any
	schema  *structuralschema.Structural
}

// lostValues compares values by their place, never by their text, so that it holds for 1, true and "" too.
func lostValues(before, after *unstructured.Unstructured, schema *structuralschema.Structural) []string {
	fields := maps.Clone(before.Object)
	delete(fields, "apiVersion")
	delete(fields, "metadata")
	lost := value{content: fields, schema: schema}.lostIn(after.Object)

	// Of metadata, conversion can change only labels and annotations.
	labels, annotations := after.GetLabels(), after.GetAnnotations()
	for name, text := range before.GetLabels() {
		if kept, found := labels[name]; !found || kept != text {
			lost = append(lost, "metadata.labels."+name)
		}
	}
	// Webhooks keep what a version cannot hold in an annotation, whose text they write anew each time.
	for name := range before.GetAnnotations() {
		if _, found := annotations[name]; !found {
			lost = append(lost, "metadata.annotations."+name)
		}
	}
	slices.Sort(lost)
	return lost
}

// lostIn returns the paths in v that after, which is in v's place, does not keep.
func (v value) lostIn(after any) []string {
	switch content := v.content.(type) {
	case map[string]any:
		if fields, isMap := after.(map[string]any); isMap {
			return v.lostFields(content, fields)
		}
	case []any:
		if items, isList := after.([]any); isList && (len(content) > 0 || len(items) == 0) {
			return v.lostItems(content, items)
		}
	default:
		if reflect.DeepEqual(content, after) || respelled(content, after) {
			return nil
		}
	}
	return []string{v.path}
}

func (v value) lostFields(before, after map[string]any) (lost []string) {
	for name, content := range before {
		child := value{path: strings.TrimPrefix(v.path+"."+name, "."), content: content, schema: orAnything(field(v.schema, name))}
		kept, found := after[name]
		switch {
		case found && kept != nil:
			lost = append(lost, child.lostIn(kept)...)
		case !child.isEmpty() && !child.isDefault():
			lost = append(lost, child.path)
		}
	}
	return lost
}

func (v value) lostItems(before, after []any) (lost []string) {
	unordered := v.schema.XListType != nil && *v.schema.XListType != "atomic"
	for i, content := range before {
		item := value{path: v.path + "[" + strconv.Itoa(i) + "]", content: content, schema: orAnything(items(v.schema))}
		lostHere := []string{item.path}
		if i < len(after) {
			lostHere = item.lostIn(after[i])
		}
		keeps := func(other any) bool { return len(item.lostIn(other)) == 0 }
		if len(lostHere) > 0 && unordered && slices.ContainsFunc(after, keeps) {
			continue
		}
		lost = append(lost, lostHere...)
	}
	return lost
}

// isEmpty reports whether v says no more than its absence would. An empty struct does say more, as in "emptyDir: {}".
func (v value) isEmpty() bool {
	switch content := v.content.(type) {
	case nil:
		return true
	case []any:
		return len(content) == 0
	case map[string]any:
		isMap := v.schema.AdditionalProperties != nil || strings.HasSuffix(v.path, "metadata.labels") || strings.HasSuffix(v.path, "metadata.annotations")
		return len(content) == 0 && isMap
	default:
		return false
	}
}

// isDefault reports whether v is what the server fills in for an absent field.
func (v value) isDefault() bool {
	if v.schema.Default.Object == nil {
		return false
	}
	filled := runtime.DeepCopyJSONValue(v.schema.Default.Object)
	defaulting.Default(filled, v.schema)
	return reflect.DeepEqual(v.content, filled)
}

// respelled reports whether after is how Kubernetes' Go types write the quantity, duration or time in before. A typed webhook does that to each.
func respelled(before, after any) bool {
	canonical, isText := after.(string)
	if !isText {
		return false
	}
	text := fmt.Sprint(before)
	if quantity, err := resource.ParseQuantity(text); err == nil && quantity.String() == canonical {
		return true
	}
	if duration, err := time.ParseDuration(text); err == nil && duration.String() == canonical {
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
