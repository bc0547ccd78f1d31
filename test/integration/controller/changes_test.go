package controller_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestAllowedChangesShowInTheMessageAndTheMetrics(t *testing.T) {
	h := exclusive(t)
	w := h.InstallWidgets(harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		delete(crd.Spec.Versions[1].Schema.OpenAPIV3Schema.Properties["spec"].Properties, "color")
	}})
	h.SeedWidgets(w, "default", 3)
	h.SetStorageVersion(w, "v2")
	h.StartAdmissionWebhook(harness.Admission{Resource: w.GVR("").GroupResource(), Mutate: func(r *admissionv1.AdmissionRequest) string {
		return map[string]string{harness.WidgetName(0): `[{"op":"replace","path":"/spec/size","value":7}]`}[r.Name]
	}})
	endpoint := h.NewEndpoint()
	h.StartController(endpoint.Flags(noSettling)...)

	spec := specOf(w)
	spec.Pruning, spec.Mutation = svmv1.PruningAllow, svmv1.MutationAllow
	m := h.Migrate(spec)
	expectMigrated(h, w, 3)
	for _, want := range []string{"3 objects lost values to pruning", "admission changed 1", string(m.UID)} {
		if message := ready(m).Message; !strings.Contains(message, want) {
			t.Errorf("%q lacks %q", message, want)
		}
	}
	labels := fmt.Sprintf(`{group=%q,resource="widgets"}`, w.Group)
	h.Eventually(endpoint.Answers(h.ControllerConfig().BearerToken, "/metrics", http.StatusOK,
		"svm_objects_pruned_total"+labels+" 3\n", "svm_objects_mutated_total"+labels+" 1\n"))
}
