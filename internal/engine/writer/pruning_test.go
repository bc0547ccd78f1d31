package writer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// schemasWhere gives every version of the test's CRD the field spec.kept, and one of them spec.old and spec.moved too.
func schemasWhere(t *testing.T, richer string) crdmodel.Schemas {
	t.Helper()
	var versions []string
	for _, name := range []string{"v1beta1", "v1", "v2", "v3"} {
		fields := `"kept":{"type":"integer"}`
		if name == richer {
			fields += `,"old":{"type":"integer"},"moved":{"type":"integer"}`
		}
		versions = append(versions, fmt.Sprintf(`{"name":%q,"schema":{"openAPIV3Schema":{"type":"object","properties":{"spec":{"type":"object","properties":{%s}}}}}}`, name, fields))
	}
	schemas, err := crdmodel.ParseSchemas([]byte(`{"spec":{"versions":[` + strings.Join(versions, ",") + `]}}`))
	if err != nil {
		t.Fatal(err)
	}
	return schemas
}

func TestNoValueIsDroppedUnasked(t *testing.T) {
	const (
		dropped = "rewritten; Pruned: conversion to v2 drops spec.old; the original is saved in a safe place"
		refused = "failed; WouldPrune: refusing to write it: "
	)
	listed, written := object("5", "m v2"), object("6", "m v2")
	rich, both := listed.withSpec(`{"old":1}`), listed.withSpec(`{"moved":1,"old":1}`)
	type settings = []func(*Writer)
	allowed, dryRun := allow(KindValueLost), func(w *Writer) { w.DryRun = true }
	onlyV1 := func(w *Writer) { w.CRD.Status.StoredVersions = []string{"v1", "v2"} }
	inEtcd := func(version, spec string) func(*Writer) {
		return func(w *Writer) {
			w.Pruning.Stored = func(context.Context, gcmonitor.Object) (json.RawMessage, error) {
				return fmt.Appendf(nil, `{"apiVersion":"example.com/%s","kind":"Widget","spec":%s}`, version, spec), nil
			}
		}
	}
	etcdFails := func(w *Writer) {
		w.Pruning.Stored = func(context.Context, gcmonitor.Object) (json.RawMessage, error) { return nil, errors.New("no leader") }
	}
	diskFull := func(w *Writer) {
		w.Save = func(context.Context, backup.Original) (string, error) { return "", errors.New("disk full") }
	}
	for name, c := range map[string]struct {
		conversion, richer string
		set                settings
		answers            []answer
		steps, want        string
	}{
		"equal schemas cost nothing":   {"None", "", nil, []answer{written}, "apply", "rewritten"},
		"an object without the field":  {"None", "v1", nil, []answer{listed, written}, "get apply", "rewritten"},
		"refused":                      {"None", "v1", nil, []answer{rich}, "get", refused + "storing it as v2 would drop spec.old."},
		"saved, then written":          {"None", "v1", settings{allowed}, []answer{rich, written}, "get save apply", dropped},
		"no save, no write":            {"None", "v1", settings{allowed, diskFull}, []answer{rich}, "get", "error: disk full"},
		"written by another meanwhile": {"None", "v1", nil, []answer{object("7", "m v2")}, "get get", "superseded"},
		"a dry run saves nothing": {"None", "v1", settings{allowed, dryRun}, []answer{listed, rich, listed}, "get get apply?",
			"current; Pruned: conversion to v2 drops spec.old"},

		"a webhook that keeps everything": {"Webhook", "", settings{onlyV1}, []answer{listed.withSpec(`{"kept":1}`), listed.withSpec(`{"kept":1}`), written}, "get get apply", "rewritten"},
		"a webhook drops what both have": {"Webhook", "", settings{onlyV1}, []answer{listed.withSpec(`{"kept":1}`), listed, listed}, "get get merge?",
			refused + "storing it as v2 would drop spec.kept."},
		"what a webhook moves is kept": {"Webhook", "v1", settings{onlyV1, allowed}, []answer{both, listed, listed.withSpec(`{"moved":1}`), written}, "get get merge? save apply", dropped},
		"the webhook cannot be asked": {"Webhook", "v1", settings{onlyV1}, []answer{rich, listed, invalid}, "get get merge?",
			refused + "storing it as v2 would drop spec.old, unless the conversion webhook moves them"},
		"an unserved version behind a webhook": {"Webhook", "", settings{allowed}, nil, "", refused + "stored version v1beta1 is not served"},

		"an unserved version":              {"None", "v1beta1", settings{allowed}, nil, "", refused + "stored version v1beta1 is not served"},
		"an unserved version, in etcd":     {"None", "v1beta1", settings{allowed, inEtcd("v1beta1", `{"old":1}`)}, []answer{written}, "save apply", dropped},
		"a field that no version has now":  {"None", "", settings{inEtcd("v2", `{"old":1}`)}, []answer{written}, "save apply", dropped},
		"a field that another version has": {"None", "v3", settings{inEtcd("v1", `{"old":1}`)}, nil, "", refused + "storing it as v2 would drop spec.old."},
		"nothing to lose in etcd":          {"None", "v1", settings{inEtcd("v1", `{"kept":1}`)}, []answer{written}, "apply", "rewritten"},
		"etcd does not answer":             {"None", "", settings{etcdFails}, nil, "", "error: reading it from etcd: no leader"},
		"an unserved storage version": {"None", "v2", settings{allowed, func(w *Writer) { w.Resource.GVR.Version = "v3" }}, nil, "",
			refused + "the storage version v2 is not served"},
	} {
		t.Run(name, func(t *testing.T) {
			w, client := newWriter(c.answers...)
			w.CRD = definition(t, c.conversion)
			w.CRD.Schemas = schemasWhere(t, c.richer)
			save := w.Save
			w.Save = func(ctx context.Context, original backup.Original) (string, error) {
				if !strings.Contains(string(original.JSON), `"old":1`) {
					t.Errorf("saved %s", original.JSON)
				}
				return save(ctx, original)
			}
			for _, set := range c.set {
				set(w)
			}
			got := describe(w.Try(t.Context(), listed.task()))
			if client.log() != c.steps || !matches(got, c.want) {
				t.Errorf("got  %q after %q\nwant %q after %q", got, client.log(), c.want, c.steps)
			}
		})
	}
}

// matches lets a failure go on with its remedy.
func matches(got, want string) bool {
	return got == want || strings.HasPrefix(want, "failed") && strings.HasPrefix(got, want)
}
