package compat_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/rest"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestOnACluster(t *testing.T) {
	t.Parallel()
	c := newCluster(t, harness.Options{})
	t.Run("exit codes", func(t *testing.T) { testExitCodes(c.in(t)) })
	t.Run("reasons of check", func(t *testing.T) { testReasonsOfCheck(c.in(t)) })
	t.Run("routes and metrics", func(t *testing.T) { testRoutesAndMetrics(c.in(t)) })
}

// staleWidgets returns a CRD that stores v2, with n objects that etcd holds as v1.
func (c cluster) staleWidgets(w harness.Widgets, n int) harness.Widgets {
	w = c.InstallWidgets(w)
	c.SeedWidgets(w, "default", n)
	c.SetStorageVersion(w, "v2")
	return w
}

// unservedWidgets returns a CRD whose objects cannot be read.
func (c cluster) unservedWidgets() harness.Widgets {
	return c.InstallWidgets(harness.Widgets{Edit: func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Versions[0].Served, crd.Spec.Versions[1].Served = false, false
	}})
}

func testExitCodes(c cluster) {
	w := c.staleWidgets(harness.Widgets{}, 1)
	unattended := c.Submit(harness.SpecFor(harness.Secrets))
	for _, step := range []struct {
		code int
		line string
	}{
		{0, "status"},
		{1, "status --exit-code"},
		{1, "migrate namespaces --namespace=default"},
		{0, "migrate " + w.Name() + " " + noSettling},
		{0, "status --exit-code"},
		{0, "check -f " + c.WriteFile("crd-*.yaml", []byte(c.Kubectl("get", "crd", w.Name(), "-o=yaml")))},
		{2, "migrate --no-such-flag"},
		{2, "check -f no-such-file.yaml"},
		{2, "verify"},
		{3, "wait --timeout=1s " + unattended},
	} {
		c.t.Log("kubectl svm", step.line)
		c.expectExit(c.startPlugin(c.Config, strings.Fields(step.line)...), step.code)
	}

	// By its first request, the plugin handles signals.
	requested, noteRequest := context.WithCancel(c.t.Context())
	defer noteRequest()
	proxy := c.StartProxy(func(*http.Request) harness.Fault { noteRequest(); return nil })
	waiting := c.startPlugin(harness.Via(proxy.URL, c.Config), "wait", unattended)
	c.Eventually(func(context.Context) error {
		if requested.Err() == nil {
			return fmt.Errorf("no request from %s", waiting.Name)
		}
		return nil
	})
	c.Must(waiting.Signal(os.Interrupt))
	c.expectExit(waiting, 130)

	c.expectExit(c.startController("--max-in-flight=0"), 1)
}

func get(ctx context.Context, port int, token, path string, wantCode int) (string, error) {
	// The certificate is self-signed.
	client, err := rest.HTTPClientFor(&rest.Config{BearerToken: token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	if err != nil {
		return "", err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("https://127.0.0.1:%d%s", port, path), nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != wantCode {
		return "", fmt.Errorf("%s gave %s, want %d", path, response.Status, wantCode)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// metricsIn gives each label a line of its own, so that a metric may gain one.
func metricsIn(scrape string) ([]string, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(scrape))
	// The libraries' metrics are theirs to change. One of each shows that they are still registered.
	libraries := []string{"go_goroutines", "rest_client_requests_total", "workqueue_depth", "leader_election_master_status"}
	var lines []string
	for name, family := range families {
		if !strings.HasPrefix(name, "svm_") && !slices.Contains(libraries, name) {
			continue
		}
		lines = append(lines, name+" is a "+strings.ToLower(family.GetType().String()))
		for _, label := range family.GetMetric()[0].GetLabel() {
			lines = append(lines, name+" has the label "+label.GetName())
		}
	}
	return lines, err
}

func testRoutesAndMetrics(c cluster) {
	t, port, admin := c.t, must(harness.FreePort())(c.t), c.Config.BearerToken
	controller := c.startController(fmt.Sprint("--secure-port=", port), "--profiling", "--leader-elect", "--monitor-grace-period=1h")

	// A migration that waits and one that has succeeded bring every metric into being.
	waiting := c.Submit(svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Resource: "gadgets"}})
	c.WaitFor(waiting, func(m *harness.Migration) bool {
		return len(m.Status.Conditions) > 0 && m.Status.Conditions[0].Reason == "WaitingForResource"
	})
	c.Migrate(harness.SpecFor(c.staleWidgets(harness.Widgets{}, 1).GVR("v2")))

	for _, route := range []struct {
		path      string
		anonymous int
	}{
		{"/healthz", http.StatusOK}, {"/livez", http.StatusOK}, {"/readyz", http.StatusOK},
		{"/metrics", http.StatusForbidden}, {"/debug/pprof/", http.StatusForbidden},
	} {
		for token, code := range map[string]int{"": route.anonymous, admin: http.StatusOK} {
			if _, err := get(t.Context(), port, token, route.path, code); err != nil {
				t.Error(err)
			}
		}
	}
	offered := must(metricsIn(must(get(t.Context(), port, admin, "/metrics", http.StatusOK))(t)))(t)
	expectKept(t, released(t, "metrics.txt", offered), offered)

	c.Must(controller.Stop()) // SIGTERM ends it with 0.
}
