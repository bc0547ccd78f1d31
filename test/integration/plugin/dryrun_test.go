package plugin

import (
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathDryRunReportsAndWritesNothing(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		delete(crd.Spec.Versions[1].Schema.OpenAPIV3Schema.Properties["spec"].Properties, "color")
	}}, 4)
	refuse(h, w, harness.WidgetName(0))
	h.StartAdmissionWebhook(harness.Admission{Resource: w.GVR("").GroupResource(), Mutate: func(r *admissionv1.AdmissionRequest) string {
		if r.Name == harness.WidgetName(1) {
			return `[{"op": "replace", "path": "/spec/size", "value": 7}]`
		}
		return ""
	}})
	user, revision := harness.UniqueName("user"), h.Revision()

	admin := h.UserConfig(user, "system:masters")
	expect(t, h.PluginAs(admin, "migrate", w.Name(), "--dry-run", noSettling), 1, "4 of 4 objects would not", "would drop spec.color")
	expect(t, h.PluginAs(admin, "migrate", w.Name(), "--dry-run", noSettling, allowPruning, "--mutation=Allow"), 1,
		"ETCD GROWTH", "frozen", "admission would change 1 object", "conversion would drop fields", "spec.color", "would relabel")

	for _, object := range append(h.Stored(w.Prefix()), h.Stored("/registry/apiextensions.k8s.io/customresourcedefinitions/"+w.Name())...) {
		if object.ModRevision > revision {
			t.Errorf("%s was written", object.Key)
		}
	}
	tried := 0
	for _, entry := range h.Audit(user) {
		switch {
		case entry.Verb == "get" || entry.Verb == "list" || entry.Verb == "watch":
		case !strings.Contains(entry.RequestURI, "dryRun=All"):
			t.Errorf("not a dry run: %s %s", entry.Verb, entry.RequestURI)
		case entry.Verb == "patch":
			tried++
		}
	}
	if tried < 4 {
		t.Errorf("the audit log has %d trial writes of 4 objects", tried)
	}
}
