package model

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// twoVersions returns v1 and v2 with these schemas for spec.
func twoVersions(t *testing.T, v1, v2 string) Schemas {
	t.Helper()
	const version = `{"name":%q,"schema":{"openAPIV3Schema":{"type":"object","properties":{"spec":%s}}}}`
	schemas, err := ParseSchemas(fmt.Appendf(nil, `{"spec":{"versions":[`+version+`,`+version+`]}}`, "v1", v1, "v2", v2))
	if err != nil {
		t.Fatal(err)
	}
	return schemas
}

const (
	text     = `{"type":"string"}`
	onlyA    = `{"type":"object","properties":{"a":` + text + `}}`
	aAndB    = `{"type":"object","properties":{"a":` + text + `,"b":` + text + `}}`
	freeForm = `{"type":"object","x-kubernetes-preserve-unknown-fields":true}`
	textMap  = `{"type":"object","additionalProperties":` + text + `}`
)

func listOf(item string) string { return `{"type":"array","items":` + item + `}` }

func TestMayDrop(t *testing.T) {
	for name, c := range map[string]struct {
		from, to string
		want     bool
	}{
		"the same":                {aAndB, aAndB, false},
		"a field is added":        {onlyA, aAndB, false},
		"only a description":      {onlyA, `{"description":"d",` + onlyA[1:], false},
		"a field is removed":      {aAndB, onlyA, true},
		"in a list":               {listOf(aAndB), listOf(onlyA), true},
		"to free form":            {aAndB, freeForm, false},
		"from free form":          {freeForm, aAndB, true},
		"fields become a map":     {aAndB, textMap, false},
		"a map becomes fields":    {textMap, aAndB, true},
		"an object becomes text":  {onlyA, text, true},
		"free form gains a shape": {freeForm, `{"type":"object","x-kubernetes-preserve-unknown-fields":true,"properties":{"x":` + onlyA + `}}`, true},
	} {
		if got := twoVersions(t, c.from, c.to).MayDrop("v1", "v2"); got != c.want {
			t.Errorf("%s: %t", name, got)
		}
	}
}

func randomSchema(random *rand.Rand, depth int) string {
	preserve := []string{"", "", `,"x-kubernetes-preserve-unknown-fields":true`}[random.IntN(3)]
	switch kind := random.IntN(6); {
	case depth == 0 || kind == 0:
		return text
	case kind == 1:
		return `{"type":"array","items":` + randomSchema(random, depth-1) + preserve + `}`
	case kind == 2:
		return `{"type":"object","additionalProperties":` + randomSchema(random, depth-1) + preserve + `}`
	}
	var fields []string
	for _, name := range []string{"a", "b"}[:random.IntN(3)] {
		fields = append(fields, fmt.Sprintf("%q:%s", name, randomSchema(random, depth-1)))
	}
	return `{"type":"object","properties":{` + strings.Join(fields, ",") + `}` + preserve + `}`
}

// fullValue has every field that a schema could keep, in the schema's types.
func fullValue(schema json.RawMessage) string {
	var s struct {
		Type                        string
		Items, AdditionalProperties json.RawMessage
		Properties                  map[string]json.RawMessage
	}
	switch _ = json.Unmarshal(schema, &s); s.Type { // No schema is a value of any type.
	case "":
		return `{"a":{"a":"x","z":"x"},"z":[{"z":"x"}]}`
	case "string":
		return `"x"`
	case "array":
		return "[" + fullValue(s.Items) + "]"
	}
	var fields []string
	for _, name := range []string{"a", "b", "z"} {
		field, known := s.Properties[name]
		if !known {
			field = s.AdditionalProperties
		}
		fields = append(fields, fmt.Sprintf("%q:%s", name, fullValue(field)))
	}
	return "{" + strings.Join(fields, ",") + "}"
}

func TestWhatTheServerPrunesIsNeverRuledOut(t *testing.T) {
	random, losses := rand.New(rand.NewPCG(1, 0)), 0
	for range 3000 {
		from, to := randomSchema(random, 3), randomSchema(random, 3)
		schemas := twoVersions(t, from, to)
		var object unstructured.Unstructured
		v1, err := schemas.structural("v1")
		if err != nil || decode([]byte(`{"kind":"Widget","spec":`+fullValue([]byte(from))+`}`), &object) != nil {
			t.Fatal(from, err)
		}
		pruning.Prune(object.Object, v1, true)
		stored, _ := object.MarshalJSON()
		lost, err := schemas.Pruned(stored, "v2")
		if losses += min(len(lost), 1); err != nil || len(lost) > 0 && !schemas.MayDrop("v1", "v2") {
			t.Fatalf("from %s\nto %s\nloses %v unforeseen: %v", from, to, lost, err)
		}
	}
	if losses < 500 {
		t.Errorf("only %d pairs lose a field", losses)
	}
}

func TestPrunedAndDefaulted(t *testing.T) {
	schemas := twoVersions(t, aAndB, `{"type":"object","properties":{"a":`+text+`,"c":{"type":"integer","default":3}}}`)
	if got, err := schemas.Pruned([]byte(`{"kind":"Widget","spec":{"a":"1","b":"2","old":"3"}}`), "v1", "v2"); err != nil || !slices.Equal(got, []string{"spec.b", "spec.old"}) {
		t.Errorf("pruned %v: %v", got, err)
	}
	got, added, err := schemas.Defaulted([]byte(`{"kind":"Widget","spec":{"a":"1"}}`), "v2")
	if want := `{"kind":"Widget","spec":{"a":"1","c":3}}`; string(got) != want || !added || err != nil || schemas.MayDefault("v1") || !schemas.MayDefault("v2") {
		t.Errorf("defaulted to %s, %t: %v", got, added, err)
	}
}
