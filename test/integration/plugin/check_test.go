package plugin

import (
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/svm-controller/svm-controller/internal/verdict"
	"github.com/svm-controller/svm-controller/test/harness"
)

type checked struct {
	CRDs []struct {
		Name, Source, Command string
		Verdict               verdict.Verdict
		Objects               int
	}
}

func onlyV2(w harness.Widgets) *apiextensionsv1.CustomResourceDefinition {
	crd := w.CRD("v2")
	crd.Spec.Versions = crd.Spec.Versions[1:]
	return crd
}

// runAdvice runs the command that check printed for a blocked CRD.
func runAdvice(t *testing.T, h *harness.T, release string) {
	t.Helper()
	report := harness.Decode[checked](t, expect(t, h.Plugin("check", "-f", release, "-o", "json"), 1)).CRDs[0]
	if report.Verdict != verdict.Blocked {
		t.Fatalf("got %+v", report)
	}
	expect(t, h.Plugin(append(strings.Fields(report.Command)[2:], noSettling)...), 0)
}

func TestMainPathCheckMigrateUpgrade(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true})
	for name, w := range map[string]harness.Widgets{"no conversion": {}, "webhook": {Conversion: h.StartConversionWebhook(nil).Conversion}} {
		t.Run(name, func(t *testing.T) {
			h := h.For(t)
			w = staleWidgets(h, w, 4)
			release := writeCRD(h, onlyV2(w))
			if _, err := h.Cluster.Kubectl(t.Context(), "apply", "-f", release); err == nil {
				t.Fatal("the API server accepted what check calls blocked")
			}
			expect(t, h.Plugin("status"), 0, w.Name(), "v1: "+harness.SeedManager)

			runAdvice(t, h, release)
			h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 4})
			expect(t, h.Plugin("check", "-f", release), 0, "can be applied")
			h.Kubectl("apply", "-f", release)
			object, err := w.Object("v2", "default", harness.WidgetName(0)).MarshalJSON()
			h.Must(err)
			h.Kubectl("apply", "--server-side", "-f", h.WriteFile("widget-*.json", object))
		})
	}
}

func TestCheckFindsWhatObjectsWouldSuffer(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := h.InstallWidgets(harness.Widgets{})
	h.SeedWidgets(w, "default", 2)
	next := w.CRD("v2")
	spec := next.Spec.Versions[1].Schema.OpenAPIV3Schema.Properties["spec"].Properties
	delete(spec, "color")
	spec["size"] = apiextensionsv1.JSONSchemaProps{Type: "string"}
	release := writeCRD(h, next)

	expect(t, h.Plugin("check", "-f", release), 1, "spec.color would be lost when the release is applied", "spec.size must be of type string",
		"2 objects: default/widget-000000, default/widget-000001")
	expect(t, h.Plugin("check", "-f", release, "--allow-unsafe"), 0, "Unsafe")
	blind := userWith(t, h, rule(apiextensionsv1.GroupName, "customresourcedefinitions", "get"))
	expect(t, h.PluginAs(blind, "check", "-f", release), 3, "forbidden")

	spec["size"] = apiextensionsv1.JSONSchemaProps{Type: "Integer"}
	expect(t, h.Plugin("check", "-f", writeCRD(h, next), "--allow-unsafe"), 1, `would refuse it: spec.versions[1].schema.openAPIV3Schema.properties[spec].properties[size].type: Unsupported value: "Integer"`)

	renamed := onlyV2(w)
	renamed.Spec.Versions[0].Name = "v3"
	expect(t, h.Plugin("check", "-f", writeCRD(h, renamed)), 1, "Apply a bridge CRD that serves v1, v2, v3 and stores v3", "2 objects:")
	expect(t, h.Plugin("check", "-f", writeCRD(h, onlyV2(w))), 1, "Apply a bridge CRD that serves v1, v2 and stores v2", "kubectl svm upgrade -f")
	expect(t, h.Plugin("check", "-f", writeCRD(h, harness.Widgets{Group: "new.example.com"}.CRD("v1"))), 0, "New in this cluster")
}
