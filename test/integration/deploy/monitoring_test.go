package deploy

import (
	"context"
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"sigs.k8s.io/yaml"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// testMonitoring has a real Prometheus watch a success, a failure, a wait and an outage. It stops the replicas.
func testMonitoring(t *testing.T, h *harness.T, replicas []replica) {
	start := time.Now()
	prometheus := startPrometheus(t, h, replicas)
	wasAboveZero := func(query string) func(context.Context) error {
		return func(ctx context.Context) error {
			value, _, err := prometheus.QueryRange(ctx, query, promv1.Range{Start: start, End: time.Now(), Step: time.Second / 4})
			if err != nil {
				return fmt.Errorf("%s: %w", query, err)
			}
			for _, series := range value.(model.Matrix) {
				if slices.ContainsFunc(series.Values, func(p model.SamplePair) bool { return p.Value > 0 && !math.IsInf(float64(p.Value), 0) }) {
					return nil
				}
			}
			return fmt.Errorf("%s was never above zero: %v", query, value)
		}
	}
	seen := func(query string) {
		t.Helper()
		h.Eventually(wasAboveZero(query))
	}
	seen("sum(svm_leader) == 1 and count(svm_leader) == 2")

	slowly, withMissingKey := slowSpec(h), harness.SpecFor(harness.Secrets)
	seen(fmt.Sprintf(`ALERTS{alertname="SVMStaleStoredVersions",crd=%q}`, slowly.Resource.GroupResource()))
	withMissingKey.Encryption = &svmv1.Encryption{KeyName: "k2"}
	h.SeedSecrets("default", 1, 16)
	slow, waiting := h.Submit(slowly), h.Submit(withMissingKey)
	h.Submit(svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Group: "example.org", Resource: "absent"}})
	seen(`ALERTS{alertname="SVMMigrationFailed",alertstate="firing",group="example.org",resource="absent"}`)
	h.EventuallyDuring(waiting, wasAboveZero(`ALERTS{alertname="SVMAPIServersDisagree",resource="secrets"}`))
	h.EventuallyDuring(slow, wasAboveZero(fmt.Sprintf(`(%s) and on (group) svm_objects_remaining{group=%q}`, stuckAtOnce(t), slowly.Resource.Group)))
	h.SetMaxQPS(slow, 0)
	h.WaitPhase(slow, svmv1.PhaseSucceeded)
	h.Kubectl("delete", "svm", waiting)

	ruled := h.InstallWidgets(harness.Widgets{})
	h.Apply(fmt.Sprintf(`---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: only-v2}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [%s], apiVersions: [v2], operations: [CREATE], resources: [widgets]}]}
  validations: [{expression: "true"}]`, ruled.Group))
	h.Kubectl("patch", "crd", ruled.Name(), "--type=json", "--patch", `[{"op":"remove","path":"/spec/versions/1"}]`)
	seen(fmt.Sprintf(`ALERTS{alertname="SVMDanglingReferences",crd=%q}`, ruled.Name()))

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	h.Must(yaml.Unmarshal([]byte(repoFile(t, "deploy/monitoring/dashboard.json")), &dashboard))
	if len(dashboard.Panels) == 0 {
		t.Error("the dashboard has no panels")
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			seen(strings.ReplaceAll(target.Expr, "$__rate_interval", "10s"))
		}
	}
	// No test waits long enough for every alert, but each must read series that exist.
	for _, metric := range regexp.MustCompile(`svm_\w+`).FindAllString(repoFile(t, "deploy/monitoring/alerts.yaml"), -1) {
		seen(metric)
	}

	start = time.Now()
	for _, replica := range replicas {
		h.Must(replica.Stop())
	}
	seen(`ALERTS{alertname="SVMNoLeader"}`)
}

// stuckAtOnce returns the query of SVMMigrationStuck without its quarter of an hour.
func stuckAtOnce(t *testing.T) string {
	_, rule, _ := strings.Cut(repoFile(t, "deploy/monitoring/alerts.yaml"), "alert: SVMMigrationStuck\n        expr: |")
	query, _, _ := strings.Cut(rule, "for:")
	return strings.Replace(query, "> 15 * 60", "> 0", 1)
}

// startPrometheus scrapes the replicas as the ServiceMonitor says to, and evaluates the alerts.
func startPrometheus(t *testing.T, h *harness.T, replicas []replica) promv1.API {
	var monitor struct {
		Spec struct {
			Endpoints [1]struct {
				Scheme    string
				TLSConfig struct{ InsecureSkipVerify bool }
			}
		}
	}
	h.Must(yaml.Unmarshal([]byte(repoFile(t, "deploy/monitoring/service-monitor.yaml")), &monitor))
	endpoint := monitor.Spec.Endpoints[0]
	token := h.ServiceAccountConfig("default", "prometheus").BearerToken
	h.Kubectl("create", "clusterrole", "read-metrics", "--verb=get", "--non-resource-url=/metrics")
	h.Kubectl("create", "clusterrolebinding", "read-metrics", "--clusterrole=read-metrics", "--serviceaccount=default:prometheus")

	config := h.WriteFile("prometheus-*.yaml", fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: svm-controller
    scheme: %s
    tls_config: {insecure_skip_verify: %t}
    authorization: {credentials: %q}
    static_configs: [{targets: [%q, %q]}]
`, repoPath(t, "deploy/monitoring/alerts.yaml"), endpoint.Scheme, endpoint.TLSConfig.InsecureSkipVerify, token,
		replicas[0].address, replicas[1].address))
	address := fmt.Sprint("127.0.0.1:", must(harness.FreePort())(t))
	cmd := exec.Command(harness.Tool(t, "prometheus", "prometheus=2.34.0"),
		"--config.file="+config, "--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+address)
	h.Adopt(h.StartProcess("prometheus", cmd))
	return promv1.NewAPI(must(api.NewClient(api.Config{Address: "http://" + address}))(t))
}

func TestEveryAlertHasARunbookEntryAndATest(t *testing.T) {
	t.Parallel()
	rules := repoFile(t, "deploy/monitoring/alerts.yaml") + repoFile(t, "deploy/monitoring/key-age.yaml")
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(rules, -1)
	if len(alerts) == 0 {
		t.Fatal("found no alerts")
	}
	for _, alert := range alerts {
		if link := "docs/fix/alerts.md#" + strings.ToLower(alert[1]) + "\n"; !strings.Contains(rules, link) {
			t.Errorf("no alert links to %s", link)
		}
		for path, want := range map[string]string{
			"docs/fix/alerts.md":                 "### " + alert[1] + "\n",
			"deploy/monitoring/alerts_test.yaml": "- alertname: " + alert[1] + "\n",
		} {
			if !strings.Contains(repoFile(t, path), want) {
				t.Errorf("%s lacks %q", path, want)
			}
		}
	}
}
