package deploy

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"testing"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

// testFlowControl needs a running controller.
func testFlowControl(t *testing.T, h *harness.T, namespace, serviceAccount string) {
	levels := map[string]string{}
	for _, level := range must(h.Kube.FlowcontrolV1().PriorityLevelConfigurations().List(t.Context(), metav1.ListOptions{}))(t).Items {
		levels[string(level.UID)] = level.Name
	}
	client := must(rest.HTTPClientFor(h.ServiceAccountConfig(namespace, serviceAccount)))(t)
	lease := "/apis/coordination.k8s.io/v1/namespaces/" + namespace + "/leases/absent"
	for _, c := range []struct{ method, path, want string }{
		{http.MethodPatch, "/api/v1/namespaces/default/secrets/absent", "svm-bulk"},
		{http.MethodPatch, "/api/v1/nodes/absent/status", "svm-bulk"},
		{http.MethodGet, "/api/v1/secrets?limit=1", "svm-bulk"},
		{http.MethodPatch, lease, "svm-bulk"},
		{http.MethodGet, lease, "leader-election"},
		{http.MethodPut, lease, "leader-election"},
		{http.MethodPut, "/apis/svm.dev/v1/storageversionmigrations/absent/status", "workload-low"},
		{http.MethodPatch, "/apis/svm.dev/v1/storageversionmigrations/absent/status", "workload-low"},
	} {
		h.Eventually(func(ctx context.Context) error {
			response, err := client.Do(must(http.NewRequestWithContext(ctx, c.method, h.Config.Host+c.path, nil))(t))
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if got := levels[response.Header.Get(flowcontrolv1.ResponseHeaderMatchedPriorityLevelConfigurationUID)]; got != c.want {
				return fmt.Errorf("%s %s landed in %q, want %s", c.method, c.path, got, c.want)
			}
			return nil
		})
	}

	// The controller's own requests, as the API server counts them.
	before := dispatched(t, h)
	w := staleWidgets(h, "flow.example.com")
	h.Migrate(harness.SpecFor(w.GVR("v2")))
	expectMigrated(t, h, w)
	h.Eventually(func(context.Context) error {
		after := dispatched(t, h)
		for schema, least := range map[string]int{"svm-bulk": widgetCount, "svm-status": 1, "svm-leader-election": 1} {
			if got := after[schema] - before[schema]; got < least {
				return fmt.Errorf("%s matched %d requests, want at least %d", schema, got, least)
			}
		}
		return nil
	})
}

// dispatched counts requests by FlowSchema.
func dispatched(t *testing.T, h *harness.T) map[string]int {
	metrics := must(h.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context()))(t)
	sample := regexp.MustCompile(`apiserver_flowcontrol_dispatched_requests_total\{flow_schema="(svm-[a-z-]+)".*\} (\d+)`)
	counts := map[string]int{}
	for _, match := range sample.FindAllStringSubmatch(string(metrics), -1) {
		counts[match[1]] += must(strconv.Atoi(match[2]))(t)
	}
	return counts
}
