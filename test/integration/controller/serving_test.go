package controller_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathEndpointsAndMetrics(t *testing.T) {
	h := exclusive(t)
	const n = harness.SlowObjects
	w := staleWidgets(h, n)
	scraper := h.ControllerConfig().BearerToken // it may get /metrics
	stranger := h.ServiceAccountConfig("default", "stranger").BearerToken
	leader, standby := h.NewEndpoint(), h.NewEndpoint()
	metrics := func(parts ...string) { h.Eventually(leader.Answers(scraper, "/metrics", http.StatusOK, parts...)) }
	h.StartController(leader.Flags(append(patient(), "--monitor-grace-period=1h")...)...)
	metrics("svm_leader 1\n", fmt.Sprintf("svm_crd_stale_stored_versions{crd=%q} 1\n", w.Name()))
	h.StartController(standby.Flags(patient()...)...)
	for _, replica := range []harness.Endpoint{leader, standby} {
		for _, path := range []string{"/healthz", "/livez", "/readyz"} {
			h.Eventually(replica.Answers("", path, http.StatusOK, "ok"))
		}
	}
	h.Eventually(standby.Answers(scraper, "/metrics", http.StatusOK, "svm_leader 0\n"))
	h.Eventually(leader.Answers("", "/metrics", http.StatusForbidden))
	h.Eventually(leader.Answers(stranger, "/metrics", http.StatusForbidden))
	h.Eventually(leader.Answers("not-a-token", "/metrics", http.StatusUnauthorized))

	labels := fmt.Sprintf(`{group=%q,resource="widgets"}`, w.Group)
	invalid := specOf(w)
	invalid.RetryOf = "absent"
	h.WaitPhase(h.Submit(invalid), svmv1.PhaseFailed)
	h.Submit(svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Resource: "gadgets"}})
	name := h.Submit(slowly(w))
	metricsDuring := func(parts ...string) {
		h.EventuallyDuring(name, leader.Answers(scraper, "/metrics", http.StatusOK, parts...))
	}
	metricsDuring(`svm_migrations{phase="Running"} 1`, `svm_migrations{phase="Pending"} 1`, `svm_migrations{phase="Failed"} 1`,
		`svm_migration_waiting{group="",reason="WaitingForResource",resource="gadgets"} 1`,
		"svm_migration_failed"+labels+" 1\n", "svm_migration_last_progress_timestamp_seconds"+labels)

	h.WaitFor(name, func(m *harness.Migration) bool { return m.Status.Counts.Rewritten >= 3 }) // so it has been throttled
	patchSpec(t, h, name, `{"suspend":true}`)
	counts := h.WaitPhase(name, svmv1.PhaseSuspended).Status.Counts
	metricsDuring(fmt.Sprintf("svm_objects_remaining%s %d\n", labels, n-counts.Rewritten))

	patchSpec(t, h, name, `{"suspend":false,"maxQPS":0}`)
	h.WaitPhase(name, svmv1.PhaseSucceeded)
	metrics(`svm_migrations{phase="Succeeded"} 1`, "svm_migration_failed"+labels+" 0\n", "svm_objects_remaining"+labels+" 0\n",
		fmt.Sprintf(`svm_objects_total{group=%q,outcome="rewritten",resource="widgets"} %d`, w.Group, n),
		fmt.Sprintf("svm_crd_stale_stored_versions{crd=%q} 0\n", w.Name()), fmt.Sprintf("svm_write_duration_seconds_count %d\n", n))
	if leader.Answers(scraper, "/metrics", http.StatusOK, "svm_throttled_seconds_total 0\n")(t.Context()) == nil {
		t.Error("maxQPS held the migration back, but no time counts as throttled")
	}
}

func TestNotReadyWithoutTheCRD(t *testing.T) {
	h := exclusive(t)
	var installed atomic.Bool
	replica := h.NewEndpoint()
	controller := startBehind(h, h.StartProxy(func(r *http.Request) harness.Fault {
		if strings.Contains(r.URL.Path, svmv1.GroupName) && !installed.Load() {
			return harness.Fail(http.StatusNotFound)
		}
		return nil
	}), replica.Flags("--logging-format=json")...)
	h.Eventually(replica.Answers("", "/livez", http.StatusOK))
	h.Eventually(replica.Answers("", "/readyz", http.StatusInternalServerError))
	h.WaitForLog(controller, `"msg":"Waiting for the svm.dev CRD`)
	installed.Store(true)
	h.Eventually(replica.Answers("", "/readyz", http.StatusOK))
	h.Must(controller.Stop())
}

func TestEveryFlagProblemIsListedAtOnce(t *testing.T) {
	t.Parallel()
	binary, err := harness.ControllerBinary()
	if err != nil {
		t.Fatal(err)
	}
	flags := []string{
		"--controllers=typo", "--kube-api-qps=NaN", "--max-in-flight=0", "--settle-period=-1s", "--secure-port=70000",
		"--logging-format=xml", "--leader-elect-retry-period=1m", "--etcd-quota-bytes=-1", "--etcd-servers=nowhere",
	}
	output, err := exec.CommandContext(t.Context(), binary, flags...).CombinedOutput()
	for _, flag := range flags {
		if name, _, _ := strings.Cut(flag, "="); err == nil || !strings.Contains(string(output), name) {
			t.Errorf("no complaint about %s (%v):\n%s", name, err, output)
		}
	}
}
