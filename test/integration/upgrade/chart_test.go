package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/test/harness"
)

var asGadgets = strings.NewReplacer("widget", "gadget", "Widget", "Gadget")

// installCRDs installs a chart of the Widgets' CRD and of other templates, and applies one Widget.
func (h helm) installCRDs(release string, others ...string) harness.Snapshot {
	h.t.Helper()
	expect(h.t, h.run("install", release, h.chart(append(others, h.asYAML(h.crd("v1*")))...)), done)
	h.Must(h.WaitServed(h.t.Context(), h.widgets.GVR("v1")))
	h.apply("v1", "one", blue)
	return h.Snapshot(h.widgets.GVR("v1"))
}

func (h helm) expectKept() {
	h.t.Helper()
	if h.CRD(h.widgets.Name()).DeletionTimestamp != nil || len(h.Stored(h.widgets.Prefix())) != 1 {
		h.t.Error("Helm has not kept the CRD")
	}
}

func TestTheHelmRecipeWorksAsPrinted(t *testing.T) {
	t.Parallel()
	blocks := harness.CodeBlocks(t, "docs/tasks/crds-by-hand.md", "sh")
	recipe := blocks[slices.IndexFunc(blocks, func(block string) bool { return strings.HasPrefix(block, "helm template") })]
	for _, version := range harness.HelmVersions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			h := helm{appIn(t, harness.New(t, harness.Options{NoAudit: true})), version, "secret"}
			h.namespace = "shop"
			h.EnsureNamespace(h.namespace)
			before, release := h.installCRDs("shop"), h.crd("v2*")

			// The new chart renames the version, has an object in it, and brings another CRD.
			dir := t.TempDir()
			h.write(dir, "values.yaml", "size: 4")
			h.write(dir, "chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 2.0.0}")
			h.write(dir, "chart/templates/widgets.yaml", h.asYAML(release))
			h.write(dir, "chart/templates/gadgets.yaml", asGadgets.Replace(h.asYAML(release)))
			h.write(dir, "chart/templates/own.yaml", asGadgets.Replace(h.manifest("v2", "own", "\n  size: {{ .Values.size }}")))
			result, err := harness.Shell{Cluster: h.Cluster, Config: h.Config, Dir: dir, Helm: version}.Run(t.Context(), recipe)
			h.Must(err)
			expect(t, result, done, "has been upgraded")
			h.expectArrived(before, release, blueJSON)
			if size := h.Kubectl("get", "gadgets", "own", "-n", "shop", "-o=jsonpath={.spec.size}"); size != "4" {
				t.Errorf("the chart's own object has the size %q", size)
			}
		})
	}
}

func TestAChartThatDropsACRDIsUnsafe(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		widgets := h.asYAML(h.crd("v1*"))
		gadgets := asGadgets.Replace(widgets)
		hooked := h.crd("v1*")
		hooked.Annotations = map[string]string{"helm.sh/hook": "pre-install"}
		whole, dropped := h.chart(gadgets, widgets), h.chart(gadgets)
		expect(t, h.run("install", "crds", whole), done)
		h.Must(h.WaitServed(t.Context(), h.widgets.GVR("v1")))
		expect(t, h.Plugin("check", "-f", h.rendered("crds", dropped)), done, "it has no objects")

		h.apply("v1", "one", blue)
		expect(t, h.Plugin("check", "-f", h.rendered("crds", whole)), done)
		expect(t, h.Plugin("check", "-f", h.WriteFile("crd-*.yaml", []byte(gadgets))), done, "not in the input: "+h.widgets.Name())
		advice := "kubectl annotate crd " + h.widgets.Name() + " helm.sh/resource-policy=keep"
		for _, chart := range []string{
			dropped,
			h.chart("{apiVersion: v1, kind: ConfigMap, metadata: {name: no-crd-is-left}}"),
			h.chart(gadgets, h.asYAML(hooked)),
			h.write(h.chart(), "crds/widgets.yaml", "---\n"+widgets),
		} {
			expect(t, h.Plugin("check", "-f", h.rendered("crds", chart)), failed, "Helm would delete it", advice)
		}
		expect(t, h.Plugin("upgrade", "-f", h.rendered("crds", dropped)), failed, "with every object", advice)
		expect(t, h.follow(h.Plugin("check", "-f", h.rendered("crds", dropped))), done)
		expect(t, h.Plugin("check", "-f", h.rendered("crds", dropped)), done)
		expect(t, h.run("upgrade", "crds", dropped), done)
		h.expectKept()
	})
}

// Helm goes by its record, whatever the CRD's annotations say.
func TestHelmDeletesACRDThatWasGivenToAnotherRelease(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		const rest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: rest}}"
		h.installCRDs("shop", rest)
		h.Kubectl("annotate", "crd", h.widgets.Name(), "--overwrite", "meta.helm.sh/release-name=other")
		expect(t, h.Plugin("check", "-f", h.rendered("shop", h.chart(rest))), failed, "Helm would delete it")
		expect(t, h.run("upgrade", "shop", h.chart(rest)), done)
		h.awaitDeletion()
	})
}

func TestHelmAdoptsOnlyWhatHasItsLabels(t *testing.T) {
	for name, owner := range map[string]string{"nobody's": "", "another release's": "other"} {
		t.Run(name, func(t *testing.T) {
			eachHelm(t, func(t *testing.T, h helm) {
				const rest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: rest}}"
				if owner == "" {
					h.install("", h.crd("v1*"))
					h.apply("v1", "one", blue)
				} else {
					h.installCRDs(owner)
				}
				expect(t, h.run("install", "shop", h.chart(rest)), done)
				next := h.chart(rest, h.asYAML(h.crd("v1*")))
				expect(t, h.run("upgrade", "shop", next), failed, "invalid ownership metadata")
				expect(t, h.follow(expect(t, h.Plugin("check", "-f", h.rendered("shop", next)), failed, "invalid ownership metadata")), done)
				expect(t, h.Plugin("check", "-f", h.rendered("shop", next)), done)
				expect(t, h.run("upgrade", "shop", next), done)
				if owner != "" {
					expect(t, h.run("upgrade", owner, h.chart()), done)
				}
				h.expectKept()
			})
		})
	}
}

func TestAFirstInstallIsLeftToHelm(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		chart := h.chart(h.asYAML(h.crd("v1*")))
		expect(t, h.Plugin("upgrade", "-f", h.rendered("shop", chart)), done, "left for the install")
		expect(t, h.run("install", "shop", chart), done)
	})
}

func TestHelmNeverUpgradesTheCRDsFolder(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		chart := func(versions, version, spec string) string {
			return h.write(h.chart(h.manifest(version, "one", spec)), "crds/widgets.yaml", h.asYAML(h.crd(versions)))
		}
		expect(t, h.run("install", "shop", chart("v1*", "v1", blue)), done)
		wider := chart("v1*=size,color,note", "v1", blue)
		expect(t, h.Plugin("check", "-f", h.rendered("shop", wider)), done, "helm upgrade does not apply", "kubectl svm upgrade -f")
		expect(t, h.run("upgrade", "shop", wider), done)
		if _, applied := specOf(h.CRD(h.widgets.Name()), 0)["note"]; applied {
			t.Fatal("Helm has applied the crds folder")
		}
		expect(t, h.Plugin("check", "-f", h.rendered("shop", chart("v1*=size,color,note", "v1", "{note: new}"))), failed, "store only in part")

		next := chart("v1* v2", "v2", blue)
		expect(t, h.run("upgrade", "shop", next), failed, "no matches for kind")
		expect(t, h.follow(expect(t, h.Plugin("check", "-f", h.rendered("shop", next)), failed, "no matches for kind")), done)
		h.Must(h.WaitServed(t.Context(), h.widgets.GVR("v2")))
		expect(t, h.run("upgrade", "shop", next), done)
	})
}

func TestAChartThatIsRenderedForAnotherNamespace(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		expect(t, h.run("install", "shop", h.chart(h.asYAML(h.crd("v1*")))), done)
		release := h.crd("v1* v2", h.renaming())
		service := &apiextensionsv1.ServiceReference{Namespace: "NAMESPACE", Name: "hook"}
		release.Spec.Conversion.Webhook.ClientConfig = &apiextensionsv1.WebhookClientConfig{Service: service}
		chart := h.chart(strings.Replace(h.asYAML(release), "NAMESPACE", "{{ .Release.Namespace }}", 1),
			"{apiVersion: v1, kind: Service, metadata: {name: hook}, spec: {ports: [{port: 443}]}}")
		h.Must(h.WaitServed(t.Context(), h.widgets.GVR("v1")))
		expect(t, h.Plugin("upgrade", "-f", h.rendered("shop", chart, "-n", "default")), failed, "Service default/hook", "-n "+h.namespace, "Nothing was changed")
		expect(t, h.Plugin("upgrade", "-f", h.rendered("shop", chart)), done, "does not exist yet")
		expect(t, h.run("upgrade", "shop", chart), done)
	})
}

// typedWebhook calls v1's size replicas in v2, and always writes the field, as a Go struct would.
func (a app) typedWebhook() *harness.ConversionWebhook {
	return a.StartConversionWebhook(func(object *unstructured.Unstructured, toAPIVersion string) error {
		from, to := "size", "replicas"
		if strings.HasSuffix(toAPIVersion, "/v1") {
			from, to = to, from
		}
		number, _, _ := unstructured.NestedInt64(object.Object, "spec", from)
		unstructured.RemoveNestedField(object.Object, "spec", from)
		return unstructured.SetNestedField(object.Object, number, "spec", to)
	})
}

func TestARollbackGivesWhatItGaveBefore(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		live, release := h.crd("v1* v2=color", h.typedWebhook()), h.crd("v2*=color")
		specOf(live, 0)["size"] = schema{Type: "integer", Default: &apiextensionsv1.JSON{Raw: []byte("3")}}
		specOf(live, 1)["replicas"], specOf(release, 0)["replicas"] = schema{Type: "integer"}, schema{Type: "integer"}
		h.install(serverSide, live)
		expect(t, h.run("install", "shop", h.chart(h.manifest("v1", "one", "{color: blue}"))), done)
		expect(t, h.run("upgrade", "shop", h.chart(h.manifest("v1", "one", "{color: red, size: 5}"))), done)
		expect(t, h.upgrade(release), done)
		expect(t, h.run("rollback", "shop", "1"), done)
		if spec := asJSON(h.app, h.Snapshot(h.widgets.GVR("v2"))[h.namespace+"/one"].Object["spec"]); spec != `{"color":"blue","replicas":3}` {
			t.Errorf("after the rollback, the Widget has %s", spec)
		}
	})
}

func TestAHelmUpgradeAtTheLastMomentLeavesNoRecordBehind(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		h.install(serverSide, h.crd("v1 v3*=size,shade", h.renaming()))
		held := h.holdAt(writeOf("/"+h.widgets.Name()), "upgrade", "-f", h.file(h.crd("v3*=size,shade")), settle)
		expect(t, h.run("install", "shop", h.widgetChart("v1", blue)), done)
		// Only the record is at stake here, and not the managedFields of a write that was too late.
		h.Kubectl("delete", h.widgets.Name(), "one", "-n", h.namespace)
		expect(t, held.finish(), done)
		h.expectWorks("v3")
	})
}

func TestUpgradeWaitsForAHelmCommandThatRuns(t *testing.T) {
	a := newApp(t)
	a.install(serverSide, a.crd("v1 v2*"))
	a.record("v1")
	setStatus := func(status string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{"status":%q}}}`, status)
		_, err := a.Kube.CoreV1().Secrets(a.namespace).Patch(t.Context(), harness.HelmRecordName("shop"), types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}
	a.Must(setStatus("pending-upgrade"))
	expect(t, a.unchanged(func() harness.Result { return a.upgrade(a.crd("v2*"), "--retry-timeout=1s") }), failed, "Helm is at work")
	waiting := a.StartPlugin(a.view, "upgrade", "-f", a.file(a.crd("v2*")), settle)
	a.WaitForLog(waiting, "Waiting: Helm is at work")
	a.Must(setStatus("deployed"))
	expect(t, a.Wait(waiting), done, "1 record of Helm")
}

func TestHelmRemovesTheVersionAfterAPreparation(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		before, release := h.installCRDs("shop"), h.crd("v2*")
		next := h.chart(h.asYAML(release))
		expect(t, h.Plugin("upgrade", "-f", h.rendered("shop", next), "--prepare", settle), done, "Prepared 1 CRD")
		h.Must(h.list("v1")(t.Context()))
		expect(t, h.run("upgrade", "shop", next), done)
		h.expectArrived(before, release, blueJSON)
		expect(t, h.run("rollback", "shop", "1"), done)
		h.Eventually(func(ctx context.Context) error { return h.list("v1")(ctx) })
	})
}
