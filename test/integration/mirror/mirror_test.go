package mirror_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/test/harness"
)

func startController(h *harness.T, controllers string) *harness.Process {
	return h.StartController("--controllers="+controllers, "--settle-period=1s", "--monitor-grace-period=2s", "--api-discovery-period=1s")
}

func TestLegacyAPI(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{})
	h.Install()
	controller := startController(h, "*,legacy-api-controller")
	h.WaitForLog(controller, "Waiting for the API")
	expectIdle(h)
	u := newUser(t, h.Cluster, gvr(legacyGroup, "v1alpha1"))
	h.Must(h.InstallCRD(t.Context(), legacyCRD(u.api)))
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
