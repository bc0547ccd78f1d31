package plugin

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/svm-controller/svm-controller/test/harness"
)

const allowPruning = "--pruning=Allow"

// expectUntouched returns a check that etcd holds the very same revisions under a prefix.
func expectUntouched(t *testing.T, h *harness.T, prefix string) (check func()) {
	before := fmt.Sprint(h.Stored(prefix))
	return func() {
		t.Helper()
		if after := fmt.Sprint(h.Stored(prefix)); after != before {
			t.Errorf("etcd has changed from %.500s to %.500s", before, after)
		}
	}
}

func expectStoredVersions(t *testing.T, h *harness.T, w harness.Widgets, want ...string) {
	t.Helper()
	if got := h.CRD(w.Name()).Status.StoredVersions; !slices.Equal(got, want) {
		t.Errorf("storedVersions is %v, want %v", got, want)
	}
}

func unserveV1(h *harness.T, w harness.Widgets) {
	h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions[0].Served = false })
	h.Eventually(func(context.Context) error {
		if _, err := h.Kube.Discovery().ServerResourcesForGroupVersion(w.APIVersion("v1")); err == nil {
			return fmt.Errorf("%s is still served", w.APIVersion("v1"))
		}
		return nil
	})
}

func TestAWebhookThatDropsAValueBothVersionsHave(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	webhook := h.StartConversionWebhook(func(object *unstructured.Unstructured, _ string) error {
		unstructured.RemoveNestedField(object.Object, "spec", "color")
		return nil
	})
	for _, served := range []bool{true, false} {
		w, dir := staleWidgets(h, harness.Widgets{Conversion: webhook.Conversion}, 2), t.TempDir()
		untouched, migrate := expectUntouched(t, h, w.Prefix()), []string{"migrate", w.Name(), noSettling, "--backup-dir", dir + "/originals"}
		if !served {
			unserveV1(h, w)
			expect(t, h.Plugin(migrate...), 1, "Serve v1")
			expect(t, h.Plugin(append(migrate, allowPruning)...), 1, "Serve v1")
			migrate = append(migrate, "--etcd-servers", h.EtcdURL)
		}
		expect(t, h.Plugin(migrate...), 1, "would drop spec.color")
		untouched()
		expectStoredVersions(t, h, w, "v1", "v2")

		expect(t, h.Plugin(append(migrate, allowPruning)...), 0, "drops spec.color")
		expectStoredVersions(t, h, w, "v2")
		if got := followRecipe(t, h, 0, dir, "widgets.example.com", w.Name(), "blue", harness.WidgetName(1)); got != "blue" {
			t.Errorf("the copy has %q", got)
		}
	}
}

func TestMetadataOfAFieldThatBecomesAnEmbeddedResource(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	w := appliedWidget(t, h, harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		for i, embedded := range []bool{false, true} {
			specFields(crd, i)["template"] = apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true), XEmbeddedResource: embedded}
		}
	}}, `{"template":{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","owner":"team-a"}}}`)
	defer expectUntouched(t, h, w.Prefix())()
	expect(t, h.Plugin("migrate", w.Name(), noSettling, "--pruning=Refuse"), 1, "spec.template.metadata.owner")
	expect(t, h.Plugin("migrate", w.Name(), noSettling, "--etcd-servers", h.EtcdURL), 1, "spec.template.metadata.owner")
}

func TestAValueThatRepeatsItsDefaultIsNoLoss(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	w := staleWidgets(h, harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		specFields(crd, 0)["color"] = apiextensionsv1.JSONSchemaProps{Type: "string", Default: &apiextensionsv1.JSON{Raw: []byte(`"blue"`)}}
		noColorInV2(crd)
	}}, 2)
	result := expect(t, h.Plugin("migrate", w.Name(), noSettling, "--pruning=Refuse", "-o", "json"), 0)
	if counts := harness.Decode[migrations](t, result).Migrations[0].Counts; counts.Pruned != 0 || counts.Mutated != 0 {
		t.Errorf("counts %+v", counts)
	}
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 2})
	expectStoredVersions(t, h, w, "v2")
	for name, object := range h.Snapshot(w.GVR("v2")) {
		if owners := fmt.Sprint(object.Object["metadata"]); strings.Contains(owners, "f:color") || !strings.Contains(owners, "f:size") {
			t.Errorf("%s has %s", name, owners)
		}
	}
}

func TestWithoutAnAnswerAboutAnObjectNothingIsDropped(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	w := staleWidgets(h, harness.Widgets{Edit: noColorInV2}, 2)
	defer expectUntouched(t, h, w.Prefix())()
	for _, code := range []int{http.StatusForbidden, http.StatusNotFound, http.StatusInternalServerError} {
		proxy := h.StartProxy(func(r *http.Request) harness.Fault {
			if strings.Contains(r.URL.Path, w.APIVersion("v1")+"/namespaces/") {
				return harness.Fail(code)
			}
			return nil
		})
		expect(t, h.PluginAs(harness.Via(proxy.URL, h.Config), "migrate", w.Name(), noSettling, "--retry-timeout=200ms"), 1, "ObjectsFailed")
	}
}

func TestMainPathAManifestThatAppliedBeforeAMigrationAppliesAfterIt(t *testing.T) {
	t.Parallel()
	const withColor = `{"size":1,"color":"blue"}`
	h := withoutStatus.For(t)
	apply := func(w harness.Widgets, version, spec string) {
		t.Helper()
		_, err := applySpec(t.Context(), h, w, version, spec)
		h.Must(err)
	}
	dropsColor := func(object *unstructured.Unstructured, _ string) error {
		unstructured.RemoveNestedField(object.Object, "spec", "color")
		return nil
	}
	for name, c := range map[string]struct {
		conversion *apiextensionsv1.CustomResourceConversion
		heldBack   bool
	}{
		"no webhook":                     {nil, true},
		"a webhook that passes it on":    {h.StartConversionWebhook(nil).Conversion, true},
		"a webhook that drops the field": {h.StartConversionWebhook(dropsColor).Conversion, false},
	} {
		t.Log(name)
		w := appliedWidget(t, h, harness.Widgets{Edit: noColorInV2, Conversion: c.conversion}, withColor)
		h.Kubectl("annotate", "crd", w.Name(), "svm.dev/pruning=Allow")
		result := expect(t, h.Plugin("migrate", w.Name(), noSettling), 0)
		h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 1})
		apply(w, "v1", withColor)
		if !c.heldBack {
			expectStoredVersions(t, h, w, "v2")
			continue
		}
		expect(t, result, 0, "user applies spec.color through v1")
		expect(t, h.Plugin("migrate", w.Name(), noSettling), 0, "user applies spec.color through v1")
		expectStoredVersions(t, h, w, "v1", "v2")
		apply(w, "v1", withColor)

		apply(w, "v1", `{"size":1}`)
		expect(t, h.Plugin("migrate", w.Name(), noSettling), 0)
		expectStoredVersions(t, h, w, "v2")
		removeV1(h, w)
		apply(w, "v2", `{"size":2}`)
	}
}

func TestAFieldWithinAnAtomicListStillApplies(t *testing.T) {
	t.Parallel()
	const withNote, without = `{"parts":[{"name":"a","note":"b"}]}`, `{"parts":[{"name":"a"}]}`
	h := withoutStatus.For(t)
	widgets := harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		for i, fields := range []map[string]apiextensionsv1.JSONSchemaProps{{"name": {Type: "string"}, "note": {Type: "string"}}, {"name": {Type: "string"}}} {
			item := &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: fields}
			specFields(crd, i)["parts"] = apiextensionsv1.JSONSchemaProps{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: item}}
		}
	}}
	unused := appliedWidget(t, h, widgets, without)
	expect(t, h.Plugin("migrate", unused.Name(), noSettling), 0)
	expectStoredVersions(t, h, unused, "v2")
	removeV1(h, unused)
	_, err := applySpec(t.Context(), h, unused, "v2", without)
	h.Must(err)

	used := appliedWidget(t, h, widgets, withNote)
	for range 2 { // The second run no longer finds the value in the object.
		expect(t, h.Plugin("migrate", used.Name(), noSettling, allowPruning), 0, "user applies spec.parts")
		_, err = applySpec(t.Context(), h, used, "v1", withNote)
		h.Must(err)
	}
	_, err = applySpec(t.Context(), h, used, "v2", without)
	h.Must(err)
	expect(t, h.Plugin("migrate", used.Name(), noSettling), 0)
	expectStoredVersions(t, h, used, "v2")
}

func TestOwnersFollowTheirFieldsBehindAWebhookOrHoldBackTheTrim(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	renamed := appliedWidget(t, h, renamedSize(h, func(value int64, _ bool) int64 { return value }), `{"size":7,"color":"blue"}`)
	expect(t, h.Plugin("migrate", renamed.Name(), noSettling), 0)
	removeV1(h, renamed)
	object, err := applySpec(t.Context(), h, renamed, "v2", `{"color":"blue"}`)
	h.Must(err)
	if spec := fmt.Sprint(object.Object["spec"]); spec != "map[color:blue]" {
		t.Errorf("a field that its manager took out is still there: %s", spec)
	}

	negated := appliedWidget(t, h, renamedSize(h, func(value int64, _ bool) int64 { return -value }), `{"size":7}`)
	expect(t, h.Plugin("migrate", negated.Name(), noSettling), 1, "user owns spec.size", "apply v2 itself")
	expectStoredVersions(t, h, negated, "v1", "v2")
	_, err = applySpec(t.Context(), h, negated, "v2", `{"width":-7}`)
	h.Must(err)
	expect(t, h.Plugin("migrate", negated.Name(), noSettling), 0)
	expectStoredVersions(t, h, negated, "v2")
}

// createLargest creates the largest Widget that etcd takes with its managedFields, less some bytes.
func createLargest(t *testing.T, h *harness.T, w harness.Widgets, name string, limit, spare int) {
	t.Helper()
	client := h.Dynamic.Resource(w.GVR("v1")).Namespace("default")
	fits := func(size int) bool {
		object := w.Object("v1", "default", name)
		h.Must(unstructured.SetNestedField(object.Object, strings.Repeat("x", size), "spec", "color"))
		// Unlike other writes, an apply fails rather than drop the managedFields.
		_, err := client.Apply(t.Context(), name, object, metav1.ApplyOptions{FieldManager: "user"})
		return err == nil
	}
	low, high := limit-2048, limit
	if !fits(low) {
		t.Fatalf("%d bytes do not fit", low)
	}
	for high-low > 1 {
		if middle := (low + high) / 2; fits(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	if !fits(low - spare) {
		t.Fatalf("%d bytes do not fit", low-spare)
	}
}

func TestMainPathAnObjectAtTheSizeLimitKeepsItsOwners(t *testing.T) {
	t.Parallel()
	const limit, longer = 1536 << 10, "v2beta1"
	h := withoutStatus.For(t)
	w := h.InstallWidgets(harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions[1].Name = longer }})
	createLargest(t, h, w, "full", limit, 3)
	createLargest(t, h, w, "roomy", limit, 200)
	h.SetStorageVersion(w, longer)

	defer expectUntouched(t, h, w.Prefix()+"default/full")()
	for _, flag := range []string{"--dry-run", "--managed-fields=Auto", "--managed-fields=Keep"} {
		expect(t, h.Plugin("migrate", w.Name(), noSettling, flag), 1, "1 of 2 objects", "default/full", "size limit")
	}
	h.ExpectStored(w.Prefix()+"default/roomy", map[string]int{w.APIVersion(longer): 1})
}
