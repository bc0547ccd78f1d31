package writer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/internal/backup"
	"github.com/svm-controller/svm-controller/internal/crdschema"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// schemasWhere gives every version of the test's CRD the field spec.kept, and one of them spec.old and spec.moved too.
func schemasWhere(t *testing.T, richer string) crdschema.Schemas {
	t.Helper()
	var versions []string
	for _, name := range []string{"v1beta1", "v1", "v2", "v3"} {
		fields := `"kept":{"type":"integer"}`
		if name == richer {
			fields += `,"old":{"type":"integer"},"moved":{"type":"integer"}`
		}
		versions = append(versions, fmt.Sprintf(`{"name":%q,"schema":{"openAPIV3Schema":{"type":"object","properties":{"spec":{"type":"object","properties":{%s}}}}}}`, name, fields))
	}
	schemas, err := crdschema.Parse([]byte(`{"spec":{"versions":[` + strings.Join(versions, ",") + `]}}`))
	if err != nil {
		t.Fatal(err)
	}
	return schemas
}

func TestNoFieldIsDroppedUnsaved(t *testing.T) {
	const dropped, saved = "; Pruned: conversion to v2 drops spec.old", "; the original is saved in a safe place"
	listed, written := object("5", "m v2"), object("6", "m v2")
	rich, both := listed.withSpec(`{"old":1}`), listed.withSpec(`{"moved":1,"old":1}`)
	dryRun, refuse := func(w *Writer) { w.DryRun = true }, func(w *Writer) { w.Pruning.Refuse = true }
	inEtcd := func(version, spec string) func(*Writer) {
		return func(w *Writer) {
			w.Pruning.Stored = func(context.Context, gcmonitor.Object) json.RawMessage {
				return fmt.Appendf(nil, `{"apiVersion":"example.com/%s","kind":"Widget","spec":%s}`, version, spec)
			}
		}
	}
	for name, c := range map[string]struct {
		conversion, richer string
		set                func(*Writer)
		answers            []answer
		// steps has the requests, and "save" where an original is saved.
		steps, want string
	}{
		"equal schemas cost nothing":      {"None", "", nil, []answer{written}, "apply", "rewritten"},
		"an object without the field":     {"None", "v1", nil, []answer{listed, written}, "get apply", "rewritten"},
		"saved, then written":             {"None", "v1", nil, []answer{rich, written}, "get save apply", "rewritten" + dropped + saved},
		"written by another meanwhile":    {"None", "v1", nil, []answer{object("7", "m v2")}, "get get", "superseded"},
		"a dry run saves nothing":         {"None", "v1", dryRun, []answer{listed, rich, listed}, "get get apply?", "current" + dropped},
		"refused":                         {"None", "v1", refuse, []answer{rich}, "get", "failed; WouldPrune: storing it as v2 would drop spec.old."},
		"what a webhook moves is kept":    {"Webhook", "v1", nil, []answer{both, listed.withSpec(`{"moved":1}`), written}, "get apply? save apply", "rewritten" + dropped + saved},
		"the webhook cannot be asked":     {"Webhook", "v1", nil, []answer{rich, invalid, written}, "get apply? save apply", "rewritten" + dropped + saved},
		"an unserved version":             {"None", "v1beta1", nil, nil, "", "failed; WouldPrune: stored version v1beta1 has fields that v2 lacks, and is not served"},
		"an unserved version, in etcd":    {"None", "v1beta1", inEtcd("v1beta1", `{"old":1}`), []answer{written}, "save apply", "rewritten" + dropped + saved},
		"a field that no version has now": {"None", "", inEtcd("v2", `{"old":1}`), []answer{written}, "save apply", "rewritten" + dropped + saved},
		"nothing to lose in etcd":         {"None", "v1", inEtcd("v1", `{"kept":1}`), []answer{written}, "apply", "rewritten"},
		"an unserved storage version": {"None", "v2", func(w *Writer) { w.Resource.GVR.Version = "v3" }, nil, "",
			"failed; WouldPrune: the storage version v2 is not served"},
		"no save, no write": {"None", "v1", func(w *Writer) {
			w.Pruning.Save = func(context.Context, backup.Original) (string, error) { return "", errors.New("disk full") }
		}, []answer{rich}, "get", "error: disk full"},
	} {
		t.Run(name, func(t *testing.T) {
			w, client := newWriter(c.answers...)
			w.CRD, w.Schemas = definition(t, c.conversion), schemasWhere(t, c.richer)
			beforeSave := ""
			w.Pruning.Save = func(_ context.Context, original backup.Original) (string, error) {
				if beforeSave = client.log() + " save"; !strings.Contains(string(original.JSON), `"old":1`) {
					t.Errorf("saved %s", original.JSON)
				}
				return "a safe place", nil
			}
			if c.set != nil {
				c.set(w)
			}
			w.SetComparison(false)
			got := describe(w.Try(t.Context(), listed.task()))
			steps := strings.Join(strings.Fields(beforeSave+" "+strings.TrimPrefix(client.log(), strings.TrimSuffix(beforeSave, " save"))), " ")
			if steps != c.steps || got != c.want && (!strings.HasPrefix(c.want, "failed") || !strings.HasPrefix(got, c.want)) {
				t.Errorf("got  %q after %q\nwant %q after %q", got, steps, c.want, c.steps)
			}
		})
	}
}
