package plugin

import (
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/svm-controller/svm-controller/test/harness"
)

// renamingWidgets call their color shade in v2. Their webhook forgets it on the way to the version forgetsFor.
func renamingWidgets(h *harness.T, forgetsFor string) harness.Widgets {
	hook := h.StartConversionWebhook(func(object *unstructured.Unstructured, toAPIVersion string) error {
		spec, _ := object.Object["spec"].(map[string]any)
		from, to := "color", "shade"
		if strings.HasSuffix(toAPIVersion, "/v1") {
			from, to = to, from
		}
		if value, found := spec[from]; found && !strings.HasSuffix(toAPIVersion, "/"+forgetsFor) {
			spec[to] = value
		}
		delete(spec, from)
		return nil
	})
	return harness.Widgets{Conversion: hook.Conversion, Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		specOf(crd, 1)["shade"] = specOf(crd, 1)["color"]
		colorOnlyInV1(crd)
	}}
}

func TestCheckFollowsObjectsThroughARemovedWebhook(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	w := h.InstallWidgets(renamingWidgets(h, ""))
	h.SeedWidgets(w, "default", 2)
	next := w.CRD("v2")
	next.Spec.Conversion = nil
	release := writeCRD(h, next)
	expect(t, h.Plugin("check", "-f", release), 1, "Unsafe", "spec.color would be lost")

	h.SetStorageVersion(w, "v2")
	expect(t, h.Plugin("check", "-f", release), 1, "Blocked")
	expect(t, h.Plugin("migrate", w.Name(), noSettling), 0)
	expect(t, h.Plugin("check", "-f", release), 1, "Unsafe", "spec.shade would be lost")
}

func TestCheckAdvisesARelabelOnlyIfItKeepsOwners(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	w := h.InstallWidgets(renamingWidgets(h, ""))
	apply := func(version, spec string) {
		h.Kubectl("apply", "--server-side", "--field-manager=helm", "-f", h.WriteFile("widget-*.yaml",
			[]byte("apiVersion: "+w.APIVersion(version)+"\nkind: Widget\nmetadata: {name: one}\nspec: "+spec)))
	}
	serveV1 := func(served bool) {
		h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions[0].Served = served })
	}
	apply("v1", "{size: 1, color: blue}")
	h.SetStorageVersion(w, "v2")
	serveV1(false)
	release := writeCRD(h, onlyV2(w))
	if result := expect(t, h.Plugin("check", "-f", release), 1, "without their owner", "Serve v1"); strings.Contains(result.Stdout, "Relabel") {
		t.Fatalf("the advice loses an owner: %s", result)
	}

	serveV1(true)
	h.Must(h.WaitServed(t.Context(), w.GVR("v1")))
	runAdvice(t, h, release)
	expect(t, h.PluginAs(h.StartView(w), "check", "-f", release), 0)
	h.Kubectl("apply", "-f", release)
	apply("v2", "{size: 1}")
	if spec := h.Kubectl("get", w.Name(), "one", "-o=jsonpath={.spec}"); spec != `{"size":1}` {
		t.Errorf("its manager could not remove the renamed field: %s", spec)
	}
}

func TestCheckTriesBothDirectionsOfAWebhook(t *testing.T) {
	t.Parallel()
	for forgetsFor, want := range map[string]struct{ plain, called int }{"none": {0, 0}, "v1": {1, 1}, "v2": {3, 1}} {
		t.Run(forgetsFor, func(t *testing.T) {
			t.Parallel()
			h := withoutStatus.For(t)
			w := h.InstallWidgets(renamingWidgets(h, forgetsFor))
			h.SeedWidgets(w, "default", 2)
			release, before := writeCRD(h, w.CRD("v2")), h.Stored(w.Prefix())
			expect(t, h.Plugin("check", "-f", release), want.plain)
			reader := userWith(t, h, rule(w.Group, "widgets", "list"), rule(apiextensionsv1.GroupName, "customresourcedefinitions", "get"),
				rule("coordination.k8s.io", "leases", "list"), rbacv1.PolicyRule{NonResourceURLs: []string{"/metrics"}, Verbs: []string{"get"}})
			expect(t, h.PluginAs(reader, "check", "-f", release), 3, "--call-webhook")
			expect(t, h.PluginAs(reader, "check", "-f", release, "--call-webhook"), want.called)
			if !slices.Equal(before, h.Stored(w.Prefix())) {
				t.Error("check wrote an object")
			}
		})
	}
}

func TestCheckRefusesWhatTheServerRefuses(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	w := h.InstallWidgets(harness.Widgets{Conversion: h.StartConversionWebhook(nil).Conversion})
	type definition = apiextensionsv1.CustomResourceDefinition
	for want, edit := range map[string]func(*definition){
		"caBundle: Invalid value":          func(d *definition) { d.Spec.Conversion.Webhook.ClientConfig.CABundle = []byte("\n") },
		`Unsupported value: "namespaced"`:  func(d *definition) { d.Spec.Scope = "namespaced" },
		"webhook.clientConfig: Forbidden":  func(d *definition) { d.Spec.Conversion.Strategy = apiextensionsv1.NoneConverter },
		"spec.scope cannot change to Clus": func(d *definition) { d.Spec.Scope = apiextensionsv1.ClusterScoped },
		"compilation failed": func(d *definition) {
			d.Spec.Versions[0].Schema.OpenAPIV3Schema.XValidations = apiextensionsv1.ValidationRules{{Rule: "self.nothing"}}
		},
	} {
		next := w.CRD("v1").DeepCopy()
		edit(next)
		release := writeCRD(h, next)
		if _, err := h.Cluster.Kubectl(t.Context(), "apply", "--dry-run=server", "-f", release); err == nil {
			t.Errorf("%s: the API server accepts it", want)
		}
		if result := expect(t, h.Plugin("check", "-f", release, "--allow-unsafe"), 1, want); strings.Contains(result.Stdout, "delete") {
			t.Errorf("the advice is destructive: %s", result)
		}
	}
}

func TestCheckForeseesALeftoverCABundle(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	w := harness.Widgets{Group: harness.UniqueName("g") + ".example.com", Conversion: h.StartConversionWebhook(nil).Conversion.DeepCopy()}
	w.Conversion.Webhook.ClientConfig.CABundle = nil
	h.Kubectl("apply", "--server-side", "-f", writeCRD(h, w.CRD("v1")))
	h.Kubectl("patch", "crd", w.Name(), "--field-manager=injector", "--type=merge",
		"--patch", `{"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":"`+base64.StdEncoding.EncodeToString(h.CA)+`"}}}}}`)
	h.Must(h.WaitServed(t.Context(), w.GVR("v1")))
	w.Conversion = nil
	release := writeCRD(h, w.CRD("v1"))
	if _, err := h.Cluster.Kubectl(t.Context(), "apply", "--server-side", "-f", release); err == nil {
		t.Fatal("the API server accepts the release")
	}
	_, remedy, _ := strings.Cut(expect(t, h.Plugin("check", "-f", release), 1, `"injector"`, "kubectl patch").Stdout, "kubectl patch")
	remedy, _, _ = strings.Cut(remedy, "\n")
	h.Kubectl(strings.Fields("patch" + strings.ReplaceAll(remedy, "'", ""))...)
	expect(t, h.Plugin("check", "-f", release), 0)
	h.Kubectl("apply", "--server-side", "-f", release)
}

func TestACRDThatIsNotEstablishedDoesNotPassForAbsent(t *testing.T) {
	t.Parallel()
	h := withoutStatus.For(t)
	w := harness.Widgets{Group: harness.UniqueName("g") + ".example.com", Conversion: h.StartConversionWebhook(nil).Conversion.DeepCopy()}
	w.Conversion.Webhook.ClientConfig.CABundle = []byte("\n")
	release := writeCRD(h, w.CRD("v1"))
	expect(t, h.Plugin("check", "-f", release), 0, "will not be served")
	h.Kubectl("create", "-f", release)
	h.Eventually(func(ctx context.Context) error {
		if status, err := h.Cluster.Kubectl(ctx, "get", "crd", w.Name(), "-o=jsonpath={.status}"); !strings.Contains(status, "InvalidCABundle") {
			return errors.Join(err, errors.New(status))
		}
		return nil
	})
	for _, selection := range [][]string{{w.Name()}, {w.Name(), "--ignore-not-found"}} {
		if result := expect(t, h.Plugin(append([]string{"migrate"}, selection...)...), 1, "CABundle is invalid"); strings.Contains(result.Stdout, "--ignore-not-found") {
			t.Errorf("the advice hides the CRD: %s", result)
		}
	}
}
