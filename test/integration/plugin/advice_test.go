package plugin

import (
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// A run that took these for outages would wait until the deadline, and advise more time.
const deadline = "--active-deadline-seconds=100"

func TestObjectsInALostVersionFailWithTheRemedy(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{}, 2)
	h.Kubectl("patch", "crd", w.Name(), "--subresource=status", "--type=merge", "-p", `{"status":{"storedVersions":["v2"]}}`)
	removeV1(h, w)
	expect(t, h.Plugin("migrate", w.Name(), noSettling, deadline), 1, "Put it back in spec.versions")

	h.UpdateCRD(w.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) { crd.Spec.Versions = w.CRD("v2").Spec.Versions })
	h.Must(h.WaitServed(t.Context(), w.GVR("v1")))
	expect(t, h.Plugin("migrate", w.Name(), noSettling), 0)
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 2})
}

func TestAQuotaWithoutMetricsFailsWithTheRemedy(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{}, 2)
	user := userWith(t, h, rule(w.Group, "widgets", "get", "list", "patch"),
		rule(apiextensionsv1.GroupName, "customresourcedefinitions", "get"), rule(apiextensionsv1.GroupName, "customresourcedefinitions/status", "patch"))
	result := expect(t, h.PluginAs(user, "migrate", w.Name(), noSettling, deadline, "--min-assurance=Assumed", "--etcd-quota-bytes=2000000000"), 1, "leave out --etcd-quota-bytes")
	if strings.Contains(result.String(), svmv1.ReasonDeadlineExceeded) {
		t.Error(result)
	}
	expect(t, h.PluginAs(user, "migrate", w.Name(), noSettling, "--min-assurance=Assumed"), 0)
}

func TestTheStatusSubresourceIsAdvisedOnlyWhereItHelps(t *testing.T) {
	t.Parallel()
	const advice, keep = "--subresource=status", "--managed-fields=Keep"
	h := shared.For(t)
	hooked, ruled := staleWidgets(h, harness.Widgets{}, 2), staleWidgets(h, harness.Widgets{}, 2)
	refuse(h, hooked, harness.WidgetName(0), harness.WidgetName(1))
	if result := expect(t, h.Plugin("migrate", hooked.Name(), noSettling, keep), 1); strings.Count(result.Stdout, advice) != 1 {
		t.Errorf("the advice must stand once: %s", result)
	}
	expect(t, h.Plugin("migrate", hooked.Name(), noSettling, keep, advice), 0)
	h.ExpectStored(hooked.Prefix(), map[string]int{hooked.APIVersion("v2"): 2})

	h.UpdateCRD(ruled.Name(), func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Versions[1].Schema.OpenAPIV3Schema.XValidations = apiextensionsv1.ValidationRules{{
			Rule: "self.spec.size > oldSelf.spec.size", MessageExpression: "'it must grow, being ' + self.spec.color",
		}}
		specFields(crd, 1)["color"] = apiextensionsv1.JSONSchemaProps{Type: "string", MaxLength: new(int64(10))}
	})
	h.AwaitRefusal(ruled.GVR("v2"), "default", harness.WidgetName(0), "it must grow, being blue")
	if result := expect(t, h.Plugin("migrate", ruled.Name(), noSettling, keep), 1, "it must grow"); strings.Contains(result.String(), advice) || strings.Contains(result.String(), "blue") {
		t.Errorf("advice that cannot help, or a value: %s", result)
	}
}

func TestANamespaceThatDoesNotExistIsNamed(t *testing.T) {
	t.Parallel()
	expect(t, shared.For(t).Plugin("migrate", "configmaps", "-n", "defualt"), 0, "these namespaces do not exist: defualt") //nolint:misspell // That is the slip.
}
