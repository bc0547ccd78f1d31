package model

import (
	"strings"
	"testing"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

func widget(version, spec string) View {
	return View{Version: version, JSON: []byte(`{"kind":"Widget","spec":` + spec + `}`)}
}

func withX(schema string) string { return `{"type":"object","properties":{"x":` + schema + `}}` }

func TestDropped(t *testing.T) {
	const (
		nothing  = `{"type":"object"}`
		embedded = `{"type":"object","x-kubernetes-preserve-unknown-fields":true,"x-kubernetes-embedded-resource":true}`
		three    = `{"type":"integer","default":3}`
		nullable = `{"type":"integer","nullable":true}`
	)
	for name, c := range map[string]struct{ from, to, spec, want string }{
		"a value":                    {withX(text), nothing, `{"x":"a"}`, "spec.x"},
		"an empty string":            {withX(text), nothing, `{"x":""}`, "spec.x"},
		"false":                      {withX(`{"type":"boolean"}`), nothing, `{"x":false}`, "spec.x"},
		"an empty struct":            {withX(onlyA), nothing, `{"x":{}}`, "spec.x"},
		"an empty map":               {withX(textMap), nothing, `{"x":{}}`, ""},
		"an empty list":              {withX(listOf(text)), nothing, `{"x":[]}`, ""},
		"the default":                {withX(three), nothing, `{"x":3}`, ""},
		"not the default":            {withX(three), nothing, `{"x":4}`, "spec.x"},
		"defaults within a default":  {withX(`{"default":{},` + withX(three)[1:]), nothing, `{"x":{"x":3}}`, ""},
		"a value within a default":   {withX(`{"default":{},` + withX(three)[1:]), nothing, `{"x":{"x":4}}`, "spec.x"},
		"in a list":                  {listOf(aAndB), listOf(onlyA), `[{"a":"1"},{"b":"1"}]`, "spec[1].b"},
		"a null goes":                {withX(nullable), nothing, `{"x":null}`, ""},
		"a null becomes the default": {withX(nullable), withX(three), `{"x":null}`, "spec.x"},
		"embedded metadata":          {freeForm, embedded, `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","note":"b"}}`, "spec.metadata.note"},
		"empty embedded metadata":    {freeForm, embedded, `{"apiVersion":"v1","kind":"Pod","metadata":{"creationTimestamp":null,"labels":{}}}`, ""},
	} {
		schemas := twoVersions(t, c.from, c.to)
		got, err := schemas.Dropped(widget("v1", c.spec), "v2", "v2")
		if err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("%s: %v, %v", name, got, err)
		}
		if c.want != "" && !schemas.MayDrop("v1", "v2") {
			t.Errorf("%s: comparing the schemas rules it out", name)
		}
	}
}

func TestLost(t *testing.T) {
	set := `{"type":"array","x-kubernetes-list-type":"set","items":` + text + `}`
	for name, c := range map[string]struct{ schema, before, after, want string }{
		"kept, with more":         {freeForm, `{"a":1}`, `{"a":1,"b":2}`, ""},
		"its text is elsewhere":   {freeForm, `{"a":1}`, `{"b":1}`, "spec.a"},
		"replaced":                {freeForm, `{"a":1}`, `{"a":2}`, "spec.a"},
		"an item goes":            {freeForm, `{"a":[1,1]}`, `{"a":[1]}`, "spec.a[1]"},
		"an empty list is filled": {freeForm, `{"a":[]}`, `{"a":[1]}`, "spec.a"},
		"a list is reordered":     {listOf(text), `["a","b"]`, `["b","a"]`, "spec[0] spec[1]"},
		"a set is reordered":      {set, `["a","b"]`, `["b","a"]`, ""},
		"Go's spelling":           {freeForm, `{"a":"1000m","b":"90s","c":2,"d":"2020-01-01T01:00:00+01:00"}`, `{"a":"1","b":"1m30s","c":"2","d":"2020-01-01T00:00:00Z"}`, ""},
		"another quantity":        {freeForm, `{"a":"1500m"}`, `{"a":"1"}`, "spec.a"},
		"a default replaces it":   {withX(`{"type":"boolean","default":true}`), `{"x":false}`, `{}`, "spec.x"},
	} {
		got, err := twoVersions(t, c.schema, c.schema).Lost(widget("v1", c.before), widget("v2", c.after))
		if err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("%s: %v, %v", name, got, err)
		}
	}
}

func TestHidden(t *testing.T) {
	retired, rest, err := twoVersions(t, onlyA, aAndB).Hidden(widget("v1", `{"a":"1","b":"1","c":"1"}`))
	if err != nil || strings.Join(retired, " ") != "spec.c" || strings.Join(rest, " ") != "spec.b" {
		t.Errorf("retired %v, the rest %v: %v", retired, rest, err)
	}
}

func TestLacking(t *testing.T) {
	item := fieldpath.KeyByFields("a", "1")
	kept := fieldpath.NewSet(fieldpath.MakePathOrDie("metadata", "labels", "x"), fieldpath.MakePathOrDie("spec", item), fieldpath.MakePathOrDie("spec", item, "a"))
	want := fieldpath.NewSet(fieldpath.MakePathOrDie("spec", item, "b"), fieldpath.MakePathOrDie("status", "ready"))
	got, err := twoVersions(t, listOf(aAndB), listOf(onlyA)).Lacking("v2", kept.Union(want))
	if err != nil || !got.Equals(want) {
		t.Errorf("%v: %v", got, err)
	}
}
