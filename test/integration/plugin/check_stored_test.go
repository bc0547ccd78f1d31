package plugin

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

// specOf returns the schemas of the fields of spec in the i-th version.
func specOf(crd *apiextensionsv1.CustomResourceDefinition, i int) map[string]apiextensionsv1.JSONSchemaProps {
	return crd.Spec.Versions[i].Schema.OpenAPIV3Schema.Properties["spec"].Properties
}

func colorOnlyInV1(crd *apiextensionsv1.CustomResourceDefinition) { delete(specOf(crd, 1), "color") }

func trimByHand(h *harness.T, w harness.Widgets) {
	h.Kubectl("patch", "crd", w.Name(), "--subresource=status", "--type=merge", `--patch={"status":{"storedVersions":["v2"]}}`)
}

func TestCheckSeesFieldsThatOnlyTheStoredVersionHas(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{Edit: colorOnlyInV1}, 2)
	next := w.CRD("v2")
	delete(specOf(next, 0), "color")
	release := writeCRD(h, next)
	expect(t, h.Plugin("check", "-f", release), 1, "Unsafe", "spec.color", "2 objects:")

	// No request shows the field now, but etcd still has it.
	h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions[0].Served = false })
	next.Spec.Versions[0].Served = false
	release = writeCRD(h, next)
	expect(t, h.Plugin("check", "-f", release), 3, "--etcd-servers")
	expect(t, h.Plugin("check", "-f", release, "--etcd-servers", h.EtcdURL), 1, "Unsafe", "spec.color")
}

func TestCheckWarnsOfWhatItsCommandDrops(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{Edit: colorOnlyInV1}, 2)
	view := h.StartView(w)
	result := expect(t, h.PluginAs(view, "check", "-f", writeCRD(h, onlyV2(w))), 1, "the migration drops spec.color", "kubectl svm migrate "+w.Name()+" --dry-run")
	if n := strings.Count(result.Stdout, "--backup-dir"); n != 1 {
		t.Errorf("the remedy stands %d times in %s", n, result)
	}
}

func TestAFailedBuiltInMigrationIsNotBelieved(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{}, 3)
	view := h.StartView(w)
	h.FailBuiltInMigration(w, "v2")
	release := writeCRD(h, onlyV2(w))
	warning := w.Name() + ": Kubernetes' own migrator failed"
	expect(t, h.Plugin("status", "--exit-code"), 1, warning)
	expect(t, h.PluginAs(view, "check", "-f", release), 1, "Kubernetes' own migrator failed")
	expect(t, h.PluginAs(view, "check", "-f", release, "--etcd-servers", h.EtcdURL), 1, "etcd holds objects", "3 objects:")

	expect(t, h.Plugin("migrate", "--stale", "--group", w.Group, noSettling), 0, w.Name())
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 3})
	expect(t, h.PluginAs(view, "check", "-f", release, "--verbose"), 0, "can be applied", "status.storedVersions")
	if status := h.Plugin("status"); strings.Contains(status.Stdout, w.Name()) {
		t.Errorf("a success did not end the doubt: %s", status)
	}
}

func TestAListTrimmedByHandIsNotBelieved(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := h.InstallWidgets(harness.Widgets{})
	view := h.StartView(w)
	// Written through v2 and stored in v1, it has nothing that gives its stored version away.
	object, err := w.Object("v2", "default", "one").MarshalJSON()
	h.Must(err)
	h.Apply(string(object))
	h.SetStorageVersion(w, "v2")
	trimByHand(h, w)
	release := writeCRD(h, onlyV2(w))
	expect(t, h.PluginAs(view, "check", "-f", release), 3, `trimmed by "kubectl-patch"`, "kubectl svm migrate "+w.Name())
	expect(t, h.PluginAs(view, "check", "-f", release, "--etcd-servers", h.EtcdURL), 1, "etcd holds objects", "default/one", "migrate "+w.Name()+" --etcd-servers="+h.EtcdURL)
	expect(t, h.PluginAs(view, "check", "-f", release, "--etcd-servers", h.EtcdURL, "--etcd-prefix=/other"), 3, "this cluster's")

	h.Kubectl("label", w.Name(), "one", "rewritten=true")
	expect(t, h.PluginAs(view, "check", "-f", release, "--etcd-servers", h.EtcdURL, "--verbose"), 0, "as etcd holds them")
	expect(t, h.Plugin("migrate", w.Name(), noSettling), 0)
	expect(t, h.PluginAs(view, "check", "-f", release), 0, "can be applied")
	if stored := h.CRD(w.Name()).Status.StoredVersions; !slices.Equal(stored, []string{"v2"}) {
		t.Errorf("storedVersions is %v", stored)
	}
}

func TestStatusNamesAVersionThatWasRemovedTooEarly(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{}, 2)
	trimByHand(h, w)
	h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions = crd.Spec.Versions[1:] })
	h.Eventually(func(ctx context.Context) error {
		if _, err := h.Cluster.Kubectl(ctx, "get", "widgets.v2."+w.Group, harness.WidgetName(0)); err == nil {
			return errors.New("the object can still be read")
		}
		return nil
	})
	expect(t, h.Plugin("status"), 0, w.Name()+": objects are stored in v1", "kubectl svm repair "+w.Name())

	h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions = w.CRD("v2").Spec.Versions })
	h.Must(h.WaitServed(t.Context(), w.GVR("v1")))
	expect(t, h.Plugin("migrate", w.Name(), noSettling), 0)
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 2})
}
