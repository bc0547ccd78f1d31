package plugin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/svm-controller/svm-controller/test/harness"
)

// applySpec applies a Widget named "a" as its user does, without force.
func applySpec(ctx context.Context, h *harness.T, w harness.Widgets, version, spec string) (*unstructured.Unstructured, error) {
	var object unstructured.Unstructured
	if err := object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":%q,"kind":"Widget","metadata":{"name":"a"},"spec":%s}`, w.APIVersion(version), spec)); err != nil {
		return nil, err
	}
	return h.Dynamic.Resource(w.GVR(version)).Namespace("default").Apply(ctx, "a", &object, metav1.ApplyOptions{FieldManager: "user"})
}

// appliedWidget returns a CRD that stores v2, with one object that was applied and stored as v1.
func appliedWidget(t *testing.T, h *harness.T, w harness.Widgets, spec string) harness.Widgets {
	t.Helper()
	w = h.InstallWidgets(w)
	_, err := applySpec(t.Context(), h, w, "v1", spec)
	h.Must(err)
	h.SetStorageVersion(w, "v2")
	return w
}

func TestMainPathADefaultOfTheNewVersionIsNobodys(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	w := appliedWidget(t, h, harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		specFields(crd, 1)["speed"] = apiextensionsv1.JSONSchemaProps{Type: "integer", Default: &apiextensionsv1.JSON{Raw: []byte("3")}}
	}}, `{"size":1}`)

	for _, dryRun := range []string{"--dry-run=true", "--dry-run=false"} {
		if result := expect(t, h.Plugin("migrate", w.Name(), noSettling, dryRun, "-o", "json"), 0); harness.Decode[migrations](t, result).Migrations[0].Counts.Mutated != 0 {
			t.Errorf("a default is called admission: %s", result)
		}
	}
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 1})
	object, err := applySpec(t.Context(), h, w, "v2", `{"size":1,"speed":5}`)
	h.Must(err)
	if owners := object.GetManagedFields(); len(owners) != 1 {
		t.Errorf("managedFields: %v", owners)
	}
}

// renamedSize returns Widgets whose size is a width in v2, after change has had its way with the value.
func renamedSize(h *harness.T, change func(value int64, up bool) int64) harness.Widgets {
	webhook := h.StartConversionWebhook(func(object *unstructured.Unstructured, toAPIVersion string) error {
		from, to, up := "width", "size", strings.HasSuffix(toAPIVersion, "v2")
		if up {
			from, to = to, from
		}
		value, found, err := unstructured.NestedInt64(object.Object, "spec", from)
		if !found {
			return err
		}
		unstructured.RemoveNestedField(object.Object, "spec", from)
		return unstructured.SetNestedField(object.Object, change(value, up), "spec", to)
	})
	return harness.Widgets{Conversion: webhook.Conversion, Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		specFields(crd, 1)["width"] = specFields(crd, 1)["size"]
		delete(specFields(crd, 1), "size")
	}}
}

func TestARelabelNeverLeavesAFieldWithoutItsOwner(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(int64, bool) int64
		code   int
		says   string
	}{
		"renamed":   {func(value int64, _ bool) int64 { return value }, 0, "Succeeded"},
		"converted": {func(value int64, up bool) int64 { return map[bool]int64{true: value * 10, false: value / 10}[up] }, 1, "user owns spec.size"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := withoutStatus.For(t)
			w := appliedWidget(t, h, renamedSize(h, c.change), `{"size":7,"color":"blue"}`)
			expect(t, h.Plugin("migrate", w.Name(), noSettling, "--managed-fields=Relabel"), c.code, c.says)

			object, err := applySpec(t.Context(), h, w, "v2", `{"color":"blue"}`)
			h.Must(err)
			if spec := fmt.Sprint(object.Object["spec"]); spec != "map[color:blue]" {
				t.Errorf("a field that its manager took out is still there: %s", spec)
			}
			expect(t, h.Plugin("migrate", w.Name(), noSettling), 0)
			expect(t, h.Plugin("verify", w.Name(), "--etcd-servers", h.EtcdURL), 0)
		})
	}
}

func TestMainPathAVersionThatManagedFieldsNameIsNotSafeToDrop(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	w := appliedWidget(t, h, harness.Widgets{}, `{"size":1}`)
	expect(t, h.Plugin("migrate", w.Name(), noSettling, "--managed-fields=Keep"), 0)
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 1})
	expect(t, h.Plugin("verify", w.Name(), "--etcd-servers", h.EtcdURL), 1, "user (v1)")

	expect(t, h.Plugin("migrate", w.Name(), noSettling, "--managed-fields=Relabel"), 0)
	expect(t, h.Plugin("verify", w.Name(), "--etcd-servers", h.EtcdURL), 0)
	removeV1(h, w)
	_, err := applySpec(t.Context(), h, w, "v2", `{"size":2}`)
	h.Must(err)
}

func removeV1(h *harness.T, w harness.Widgets) {
	h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions = crd.Spec.Versions[1:] })
	h.Eventually(func(context.Context) error {
		if _, err := h.Kube.Discovery().ServerResourcesForGroupVersion(w.APIVersion("v1")); err == nil {
			return errors.New("v1 is still served")
		}
		return nil
	})
}
