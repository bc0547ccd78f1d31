package simulate

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// ManifestsTo returns a function that converts what Helm has recorded, so that a rollback gives what it gave before.
//
// The server gives a manifest its version's defaults before it converts it. Yet each field that a manifest gains is one that
// a rollback overwrites, whoever has set it since. So the result has only what the manifest said, and what the new version
// would not fill in by itself. Nothing is pruned, so that a rollback meets the same refusal as any client would.
func (s Server) ManifestsTo(version string) func(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return func(ctx context.Context, manifest *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		convert := s.setVersion
		if s.CanConvert() && s.NeedsWebhook(VersionOf(manifest), version) {
			convert = s.convert
		}
		from, fromErr := s.schema(VersionOf(manifest))
		to, toErr := s.schema(version)
		if fromErr != nil || toErr != nil { // Nothing says what the defaults of a version were, once it is gone.
			return convert(ctx, manifest, version)
		}
		defaulted := from.withDefaults(manifest)
		converted, err := convert(ctx, defaulted, version)
		if err != nil {
			return nil, err
		}
		trimmed := trimming{
			schema:  to,
			result:  converted,
			said:    converted.DeepCopy(),
			zeros:   zerosIn(manifest),
			refused: func() int { return len(s.Refusals(ctx, converted)) },
		}
		if !reflect.DeepEqual(defaulted.Object, manifest.Object) {
			trimmed.said, err = convert(ctx, manifest, version)
			if err != nil { // The webhook relies on the defaults, so nothing shows which values come from them.
				return converted, nil
			}
		}
		trimmed.trimFields(converted.Object, trimmed.said.Object, true)
		return converted, nil
	}
}

// UnknownFields returns the paths that the API server would drop from a manifest, in any list item as [*].
func (s Server) UnknownFields(manifest *unstructured.Unstructured) ([]string, error) {
	schema, err := s.schema(VersionOf(manifest))
	if err != nil {
		return nil, err
	}
	_, unknown, err := schema.decode(manifest, false)
	for i, path := range unknown {
		unknown[i] = AnyIndex(path)
	}
	return unknown, err
}

func (s *versionSchema) withDefaults(object *unstructured.Unstructured) *unstructured.Unstructured {
	object = object.DeepCopy()
	defaulting.Default(object.Object, s.structural)
	return object
}

// trimming takes out of a converted manifest the fields that its author never set, where that changes nothing.
type trimming struct {
	schema *versionSchema
	// result is the conversion of the manifest with its defaults, and said that of the manifest alone.
	result, said *unstructured.Unstructured
	// zeros has the zero values of the manifest, as JSON. A typed webhook makes up others.
	zeros   []string
	refused func() int
}

func zerosIn(manifest *unstructured.Unstructured) []string {
	var zeros []string
	for path, value := range crdmodel.Leaves("", Body(manifest)) {
		if isZero(value) {
			zeros = append(zeros, leafAt(path, value).json)
		}
	}
	return zeros
}

func isZero(value any) bool {
	return slices.Contains([]string{`null`, `0`, `false`, `""`, `{}`, `[]`}, leafAt("", value).json)
}

// trimFields takes the same place in result and in said.
func (t trimming) trimFields(fields, said map[string]any, root bool) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if root && crdmodel.IsImplicit(name) {
			continue
		}
		value := fields[name]
		fromDefaults := !reflect.DeepEqual(value, said[name])
		t.trimBelow(value, said[name])
		_, wasSaid := said[name]
		madeUp := root && name == "status" || !slices.Contains(t.zeros, leafAt("", value).json)
		madeUp = madeUp && isZero(value)
		onlyDefaults := fromDefaults && (!wasSaid || isZero(said[name]) || !isContainer(value))
		if madeUp || onlyDefaults {
			t.tryWithout(fields, name, madeUp && !fromDefaults)
		}
	}
}

func (t trimming) trimBelow(value, said any) {
	switch value := value.(type) {
	case map[string]any:
		saidFields, _ := said.(map[string]any)
		t.trimFields(value, saidFields, false)
	case []any:
		saidItems, _ := said.([]any)
		for i := range min(len(value), len(saidItems)) {
			t.trimBelow(value[i], saidItems[i])
		}
	}
}

func isContainer(value any) bool {
	switch value.(type) {
	case map[string]any, []any:
		return true
	}
	return false
}

// tryWithout removes a field if the defaults bring it back. One that was made up may also just be absent.
func (t trimming) tryWithout(fields map[string]any, name string, madeUp bool) {
	before := t.schema.withDefaults(t.result)
	refusedBefore := t.refused()
	value := fields[name]
	delete(fields, name)
	differences := crdmodel.Diff(before.Object, t.schema.withDefaults(t.result).Object)
	onlyAbsent := len(differences) == 1 && differences[0].Removed && isZero(differences[0].Before)
	harmless := len(differences) == 0 || madeUp && onlyAbsent
	if !harmless || t.refused() > refusedBefore {
		fields[name] = value
	}
}
