package controller_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// endpoint is the HTTPS address of one replica.
type endpoint int

func newEndpoint(h *harness.T) endpoint {
	port, err := harness.FreePort()
	h.Must(err)
	return endpoint(port)
}

func (e endpoint) flags(more ...string) []string {
	return append(more, "--bind-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", e))
}

// answers returns a check that path gives this code, and a body with all these parts.
func (e endpoint) answers(token, path string, code int, parts ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		// The certificate is self-signed.
		client, err := rest.HTTPClientFor(&rest.Config{BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
		if err != nil {
			return err
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("https://127.0.0.1:%d%s", e, path), nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		body, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != code {
			return fmt.Errorf("%s gave %s, want %d (%w)", path, response.Status, code, err)
		}
		for _, part := range parts {
			if !strings.Contains(string(body), part) {
				return fmt.Errorf("%s lacks %q", path, part)
			}
		}
		return nil
	}
}

func TestMainPathEndpointsAndMetrics(t *testing.T) {
	h := exclusive(t)
	const n = harness.SlowObjects
	w := staleWidgets(h, n)
	scraper := h.ControllerConfig().BearerToken // it may get /metrics
	stranger := h.ServiceAccountConfig("default", "stranger").BearerToken
	leader, standby := newEndpoint(h), newEndpoint(h)
	metrics := func(parts ...string) { h.Eventually(leader.answers(scraper, "/metrics", http.StatusOK, parts...)) }
	h.StartController(leader.flags(append(patient(), "--monitor-grace-period=1h")...)...)
	metrics("svm_leader 1\n", fmt.Sprintf("svm_crd_stale_stored_versions{crd=%q} 1\n", w.Name()))
	h.StartController(standby.flags(patient()...)...)
	for _, replica := range []endpoint{leader, standby} {
		for _, path := range []string{"/healthz", "/livez", "/readyz"} {
			h.Eventually(replica.answers("", path, http.StatusOK, "ok"))
		}
	}
	h.Eventually(standby.answers(scraper, "/metrics", http.StatusOK, "svm_leader 0\n"))
	h.Eventually(leader.answers("", "/metrics", http.StatusForbidden))
	h.Eventually(leader.answers(stranger, "/metrics", http.StatusForbidden))
	h.Eventually(leader.answers("not-a-token", "/metrics", http.StatusUnauthorized))

	labels := fmt.Sprintf(`{group=%q,resource="widgets"}`, w.Group)
	invalid := specOf(w)
	invalid.RetryOf = "absent"
	h.WaitPhase(h.Submit(invalid), svmv1.PhaseFailed)
	h.Submit(svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Resource: "gadgets"}})
	name := h.Submit(slowly(w))
	metricsDuring := func(parts ...string) {
		h.EventuallyDuring(name, leader.answers(scraper, "/metrics", http.StatusOK, parts...))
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
	if leader.answers(scraper, "/metrics", http.StatusOK, "svm_throttled_seconds_total 0\n")(t.Context()) == nil {
		t.Error("maxQPS held the migration back, but no time counts as throttled")
	}
}

func TestNotReadyWithoutTheCRD(t *testing.T) {
	h := exclusive(t)
	var installed atomic.Bool
	replica := newEndpoint(h)
	controller := startBehind(h, h.StartProxy(func(r *http.Request) harness.Fault {
		if strings.Contains(r.URL.Path, svmv1.GroupName) && !installed.Load() {
			return harness.Fail(http.StatusNotFound)
		}
		return nil
	}), replica.flags("--logging-format=json")...)
	h.Eventually(replica.answers("", "/livez", http.StatusOK))
	h.Eventually(replica.answers("", "/readyz", http.StatusInternalServerError))
	h.WaitForLog(controller, `"msg":"Waiting for the svm.dev CRD`)
	installed.Store(true)
	h.Eventually(replica.answers("", "/readyz", http.StatusOK))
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
