package model

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/runtime"
)

// generator draws schemas and values from the same few names, so that they often meet.
type generator struct{ *rand.Rand }

func (g generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func (g generator) name() string {
	names := []string{"a", "a", "b", "b", "metadata", "labels", "kind"}
	return names[g.IntN(len(names))]
}

func (g generator) object(depth int) map[string]any {
	fields := map[string]any{}
	for range g.IntN(5) {
		fields[g.name()] = g.value(depth - 1)
	}
	return fields
}

func (g generator) value(depth int) any {
	switch {
	case g.oneIn(4):
		return nil
	case depth <= 0 || g.oneIn(5):
		return []any{"text", int64(1), false}[g.IntN(3)]
	case g.oneIn(3):
		return []any{g.value(depth - 1), g.value(depth - 1)}
	}
	return g.object(depth)
}

func (g generator) objectSchema(depth int) *structuralschema.Structural {
	schema := &structuralschema.Structural{Properties: map[string]structuralschema.Structural{}}
	schema.Type = "object"
	for range g.IntN(5) {
		schema.Properties[g.name()] = *g.schema(depth - 1)
	}
	return schema
}

func (g generator) schema(depth int) *structuralschema.Structural {
	schema := &structuralschema.Structural{}
	switch {
	case depth <= 0 || g.oneIn(5):
		schema.Type = "string"
	case g.oneIn(4):
		schema.Type = "array"
		schema.Items = g.schema(depth - 1)
	case g.oneIn(4):
		schema.Type = "object"
		schema.AdditionalProperties = &structuralschema.StructuralOrBool{Bool: true}
		if !g.oneIn(4) {
			schema.AdditionalProperties.Structural = g.schema(depth - 1)
		}
	default:
		schema = g.objectSchema(depth)
		schema.XEmbeddedResource = g.oneIn(4)
	}
	schema.Nullable = g.oneIn(3)
	schema.XPreserveUnknownFields = g.oneIn(5)
	if g.oneIn(2) {
		schema.Default.Object = g.value(depth + 1)
	}
	return schema
}

func TestDefaultsAndNullsAreTreatedAsByTheServer(t *testing.T) {
	const seeds = 3000
	changed := map[string]int{}
	for seed := range uint64(seeds) {
		// Structural's DeepCopy shares the defaults, so each copy is drawn anew.
		draw := func() (*structuralschema.Structural, any) {
			g := generator{rand.New(rand.NewPCG(seed, 0))}
			return g.objectSchema(4), g.object(4)
		}
		firstSchema, firstObject := draw()
		serverSchema, serverObject := draw()
		ourSchema, ourObject := draw()
		compare := func(step string, before, server, ours any) {
			if !reflect.DeepEqual(server, ours) {
				t.Fatalf("seed %d, %s (-server +ours):\n%s", seed, step, cmp.Diff(server, ours))
			}
			if !reflect.DeepEqual(before, server) {
				changed[step]++
			}
		}

		serverErr := defaulting.PruneDefaults(serverSchema)
		ourErr := pruneDefaults(ourSchema)
		if serverErr != nil || ourErr != nil {
			t.Fatalf("seed %d: the server's error is %v, and ours %v", seed, serverErr, ourErr)
		}
		compare("pruning defaults", firstSchema, serverSchema, ourSchema)

		if seed%2 == 0 { // Defaulting must agree on the nulls that this would remove, too.
			defaulting.PruneNonNullableNullsWithoutDefaults(serverObject, serverSchema)
			pruneNulls(ourObject, ourSchema)
			compare("pruning nulls", firstObject, serverObject, ourObject)
		}

		undefaulted := runtime.DeepCopyJSONValue(serverObject)
		defaulting.Default(serverObject, serverSchema)
		compare("defaulting", undefaulted, serverObject, withDefaults(ourObject, ourSchema))
		compare("the schema afterwards", firstSchema, serverSchema, ourSchema)
	}
	for _, step := range []string{"pruning defaults", "pruning nulls", "defaulting"} {
		if changed[step] < seeds/100 {
			t.Errorf("%s changed something for only %d seeds", step, changed[step])
		}
	}
}
