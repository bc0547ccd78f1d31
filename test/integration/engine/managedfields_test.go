package engine_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

// ownership describes a Widget's managedFields as "manager version fields".
func (f *fixture) ownership(w harness.Widgets, name string) []string {
	f.t.Helper()
	object, err := f.Dynamic.Resource(w.GVR("v2")).Namespace("default").Get(f.t.Context(), name, metav1.GetOptions{})
	f.Must(err)
	var entries []string
	for _, entry := range object.GetManagedFields() {
		text := entry.Manager + " " + strings.TrimPrefix(entry.APIVersion, w.Group+"/")
		for _, field := range []string{"color", "size", "labels"} {
			if strings.Contains(entry.FieldsV1.String(), "f:"+field) {
				text += " " + field
			}
		}
		entries = append(entries, text)
	}
	slices.Sort(entries)
	return entries
}

func (f *fixture) expectOwnership(w harness.Widgets, name string, want ...string) {
	f.t.Helper()
	if got := f.ownership(w, name); !slices.Equal(got, want) {
		f.t.Errorf("managedFields of %s = %q, want %q", name, got, want)
	}
}

func (f *fixture) dropV1(w harness.Widgets) {
	f.t.Helper()
	f.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions = crd.Spec.Versions[1:] })
	f.Eventually(func(ctx context.Context) error {
		if _, err := f.Dynamic.Resource(w.GVR("v1")).List(ctx, metav1.ListOptions{}); err == nil {
			return errors.New("v1 is still served")
		}
		return nil
	})
}

func TestMainPathWholeLifeOfAVersion(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 3)
	collides, meanwhile := harness.WidgetName(1), harness.WidgetName(2)
	f.patch(w.GVR("v1"), "default", collides, `{"spec":{"size":5}}`)
	f.patch(w.GVR("v2"), "default", collides, `{"metadata":{"labels":{"a":"b"}}}`)
	f.expectOwnership(w, collides, "editor v1 size", "editor v2 labels", "seed v1 color")

	f.expect(migrator.ReasonMigrated, f.during(requestFor(w.GVR("")), func() {
		f.patch(w.GVR("v1"), "default", meanwhile, `{"spec":{"color":"red"}}`)
	}))
	f.expectForms(w, 0, 3)
	f.expectOwnership(w, harness.WidgetName(0), "seed v2 color size")
	f.expectOwnership(w, collides, "editor v2 size labels", "seed v2 color")
	f.expectOwnership(w, meanwhile, "editor v2 color", "seed v2 size")

	f.dropV1(w)
	for i := range 3 {
		f.Must(f.dryApply(t.Context(), w, "v2", harness.WidgetName(i)))
	}
}

func TestManagedFieldsWhoseVersionIsGone(t *testing.T) {
	f := setUp(t)
	w, name := f.staleWidgets(harness.Widgets{}, 1), harness.WidgetName(0)
	keep := requestFor(w.GVR(""))
	keep.ManagedFields = migrator.ManagedFieldsKeep
	f.expectText(strings.Join(f.run(migrator.ReasonMigrated, keep).Warnings, " "), "seed ("+w.APIVersion("v1")+")")
	f.dropV1(w)
	f.awaitApplyRefusal(w, name)

	f.expectReport(f.run(migrator.ReasonObjectsFailed, keep).Failures, name, migrator.FailureManagedFields, "would erase")
	f.expectOwnership(w, name, "seed v1 color size")

	f.run(migrator.ReasonMigrated, requestFor(w.GVR("")))
	f.expectOwnership(w, name, "seed v2 color size")
	f.Must(f.dryApply(t.Context(), w, "v2", name))
}

func TestManagedFieldsBehindAConversionWebhook(t *testing.T) {
	f := setUp(t)
	webhook := f.StartConversionWebhook(nil)
	w, name := f.staleWidgets(harness.Widgets{Conversion: webhook.Conversion}, 5), harness.WidgetName(0)
	request := requestFor(w.GVR(""))
	request.ManagedFields = migrator.ManagedFieldsKeep
	f.expectText(strings.Join(f.run(migrator.ReasonMigrated, request).Warnings, " "), "seed ("+w.APIVersion("v1")+")", "Relabel")
	f.expectOwnership(w, name, "seed v1 color size")

	// Now only the field manager needs the webhook: an apply fails, and a merge patch would erase.
	before := f.Snapshot(w.GVR("v2"))
	wait := f.during(request, webhook.Down)
	f.await(migrator.ReasonOutage, "conversion webhook")
	f.expectUnchanged(before, f.Snapshot(w.GVR("v2")))
	f.Must(webhook.Up())
	f.expect(migrator.ReasonMigrated, wait)

	request.ManagedFields = migrator.ManagedFieldsRelabel
	f.run(migrator.ReasonMigrated, request)
	f.expectOwnership(w, name, "seed v2 color size")
}

func TestWebhookFailsBetweenTheDryRunAndTheRelabel(t *testing.T) {
	f := setUp(t)
	webhook := f.StartConversionWebhook(nil)
	w, name := f.staleWidgets(harness.Widgets{Conversion: webhook.Conversion, Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		third := *crd.Spec.Versions[1].DeepCopy()
		third.Name = "v3"
		crd.Spec.Versions = append(crd.Spec.Versions, third)
	}}, 1), harness.WidgetName(0)
	f.patch(w.GVR("v3"), "default", name, `{"spec":{"size":5}}`)
	keep := requestFor(w.GVR(""))
	keep.ManagedFields = migrator.ManagedFieldsKeep
	f.run(migrator.ReasonMigrated, keep)
	f.dropV1(w)

	var struck atomic.Bool
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		if isWriteOf(r, name) && !r.URL.Query().Has("dryRun") && struck.CompareAndSwap(false, true) {
			webhook.Down()
		}
		return nil
	})
	wait := f.start(requestFor(w.GVR("")))
	f.await(migrator.ReasonOutage, "conversion webhook is down")
	f.Must(webhook.Up())
	f.expect(migrator.ReasonMigrated, wait)
	f.expectOwnership(w, name, "editor v3 size", "seed v2 color")
}
