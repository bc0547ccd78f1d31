package mirror_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	migrationv1 "k8s.io/api/storagemigration/v1"
	migrationv1beta1 "k8s.io/api/storagemigration/v1beta1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/test/harness"
)

func startController(h *harness.T, controllers string) *harness.Process {
	return h.StartController("--controllers="+controllers, "--settle-period=1s", "--monitor-grace-period=2s", "--api-discovery-period=1s")
}

func awaitLog(h *harness.T, controller *harness.Process, text string) {
	h.Eventually(func(context.Context) error {
		if !strings.Contains(controller.Logs(), text) {
			return fmt.Errorf("the log lacks %q", text)
		}
		return nil
	})
}

func TestMainPathBuiltinAPI(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets("k1")})
	h.Install()
	h.SeedSecrets("team", 10, 16)
	controller := startController(h, "*,builtin-api-controller")
	awaitLog(h, controller, "Waiting for the API")

	h.Servers[0].Flags = append(h.Servers[0].Flags, "--feature-gates=StorageVersionMigrator=true", "--runtime-config="+builtinGroup+"/v1alpha1=true")
	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	u := newUser(t, h.Cluster, gvr(builtinGroup, "v1alpha1"))
	request := u.create("rotate", harness.Secrets)
	status := u.await("rotate", "Succeeded", metav1.ConditionTrue, "10 objects: 10 rewritten,")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 10})
	if watermark := u.awaitMigrations(request, 1)[0].Status.ResourceVersion; status.ResourceVersion != watermark {
		t.Errorf("status.resourceVersion is %q, want the watermark %q", status.ResourceVersion, watermark)
	}
	testBehaviour(t, h.Cluster, u.api)

	h.Must(controller.Stop())
	awaitLog(h, startController(h, "*"), "--controllers=*,builtin-api-controller")
}

func TestLaterBuiltinVersionsOnStandIns(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{})
	h.Install()
	startController(h, "*,builtin-api-controller")

	// One version replaces the other under a running controller, as in a control-plane upgrade.
	for _, crd := range []*apiextensionsv1.CustomResourceDefinition{
		standIn[migrationv1beta1.StorageVersionMigration]("v1beta1"),
		standIn[migrationv1.StorageVersionMigration]("v1"),
	} {
		h.Must(h.InstallCRD(t.Context(), crd))
		u := newUser(t, h.Cluster, gvr(builtinGroup, crd.Spec.Versions[0].Name))
		testBehaviour(t, h.Cluster, u.api)
		conditions := u.await("refused", "Failed", metav1.ConditionTrue, "").Conditions
		if problems := metav1validation.ValidateConditions(conditions, nil); len(problems) > 0 {
			t.Errorf("a real %s server would refuse the conditions: %v", u.api.Version, problems)
		}
		h.Kubectl("delete", "crd", crd.Name)
	}
}

func TestLegacyAPI(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{})
	h.Install()
	controller := startController(h, "*,legacy-api-controller")
	awaitLog(h, controller, "Waiting for the API")
	expectIdle(h)
	u := newUser(t, h.Cluster, gvr(legacyGroup, "v1alpha1"))
	h.Must(h.InstallCRD(t.Context(), crdOf[legacyShape](u.api)))
	testBehaviour(t, h.Cluster, u.api)

	// While the controller is down, one request is replaced, and the old migrator leaves two behind.
	replaced := u.create("replaced", harness.Secrets)
	u.await("replaced", "Succeeded", metav1.ConditionTrue, "")
	h.Must(controller.Stop())
	u.delete("replaced")
	w := u.staleWidgets(2)
	u.create("replaced", w.GVR("v2"))
	finished := u.create("finished", harness.Secrets)
	u.create("half-done", harness.Secrets)
	for name, conditionType := range map[string]string{"finished": "Failed", "half-done": "Running"} {
		_, err := u.requests.Patch(t.Context(), name, types.MergePatchType,
			fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"status":"True","message":"by another"}]}}`, conditionType), metav1.PatchOptions{}, "status")
		h.Must(err)
	}

	startController(h, "*,legacy-api-controller")
	u.await("replaced", "Succeeded", metav1.ConditionTrue, ": 2 rewritten,")
	u.awaitMigrations(replaced, 0)
	u.await("half-done", "Succeeded", metav1.ConditionTrue, "")
	shown := h.Kubectl("get", u.api.GroupResource().String(), "half-done", "-o=jsonpath={.status.conditions[*].type} {.status.conditions[0].lastUpdateTime}")
	if _, err := time.Parse("Succeeded "+time.RFC3339, shown); err != nil {
		t.Errorf("want Succeeded alone, with its time, got %q", shown)
	}
	expectIdle(h)
	u.await("finished", "Failed", metav1.ConditionTrue, "by another")
	u.awaitMigrations(finished, 0)
}

// expectIdle waits for three discovery periods in a row without a request, watches aside.
func expectIdle(h *harness.T) {
	h.Eventually(func(context.Context) error {
		entries, err := h.Cluster.Audit(harness.ControllerUser)
		if i := slices.IndexFunc(entries, func(e harness.AuditEntry) bool {
			return e.Verb != "watch" && time.Since(e.Received) < 3*time.Second
		}); i >= 0 {
			return fmt.Errorf("the idle controller sent %s %s", entries[i].Verb, entries[i].RequestURI)
		}
		return err
	})
}
