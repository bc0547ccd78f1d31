package model

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

func TestTranslate(t *testing.T) {
	for name, c := range map[string]struct {
		crd, v1, v2               string
		owns, unfollowed, lacking string
	}{
		"the same place":      {crd: "v1 v2:storage", v1: `{"a":"1"}`, v2: `{"a":"1"}`, owns: "spec.a"},
		"no place":            {crd: "v1 v2:storage", v1: `{"c":"1"}`, v2: `{}`, lacking: "spec.c"},
		"a webhook moves it":  {crd: "v1 v2:storage webhook", v1: `{"c":"1"}`, v2: `{"b":"1"}`, owns: "spec.b"},
		"and changes it":      {crd: "v1 v2:storage webhook", v1: `{"a":"1"}`, v2: `{"b":"2"}`, owns: "spec.a", unfollowed: "spec.a"},
		"its version is off":  {crd: "v1:unserved v2:storage webhook", v1: `{"a":"1"}`, v2: `{"b":"1"}`, owns: "spec.a", unfollowed: "spec.a"},
		"its version is gone": {crd: "v2:storage webhook", v1: `{"c":"1"}`, v2: `{"b":"1"}`, unfollowed: "spec.c", lacking: "spec.c"},
	} {
		translator := Translator{
			CRD:       From(define(c.crd)),
			Schemas:   twoVersions(t, freeForm, aAndB),
			Version:   "v2",
			Converted: func() ([]byte, error) { return widget("v2", c.v2).JSON, nil },
			Original:  func(string) ([]byte, error) { return widget("v1", c.v1).JSON, nil },
		}
		field := strings.Split(c.v1, `"`)[1]
		entry := metav1.ManagedFieldsEntry{APIVersion: "example.com/v1", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:` + field + `":{}}}`)}
		translation, err := translator.Translate(entry)
		got := fmt.Sprint(leafNames(Owned(translation.Entry)), translation.Unfollowed, translation.Lacking)
		want := fmt.Sprintf("[%s] [%s] [%s]", c.owns, c.unfollowed, c.lacking)
		if err != nil || got != want || ManagerOf(translation.Entry).Version != "v2" {
			t.Errorf("%s: got %s in %s, want %s: %v", name, got, translation.Entry.APIVersion, want, err)
		}
	}
}

func TestLackingFieldsQuoteNoKey(t *testing.T) {
	owned := fieldpath.NewSet(
		fieldpath.MakePathOrDie("spec", "private", fieldpath.KeyByFields("a", "private"), "a"),
		fieldpath.MakePathOrDie("spec", "private", fieldpath.KeyByFields("a", "private"), "b", "inner"),
		fieldpath.MakePathOrDie("metadata", "labels", "private"),
	)
	got, err := twoVersions(t, freeForm, `{"type":"object","additionalProperties":`+listOf(onlyA)+`}`).LackingFields("v2", owned)
	if err != nil || strings.Join(got, " ") != "spec.*[*].b" {
		t.Errorf("got %q: %v", got, err)
	}
}
