package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/controller/staleness"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

const maxLabel = 128

type stalenessCollector struct {
	report                                  func() staleness.Report
	state, asOf, form, since, agree, polled *prometheus.Desc
}

// NewStaleness returns a collector of what is known to be stale.
func NewStaleness(report func() staleness.Report) prometheus.Collector {
	byResource := func(name, help string, more ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, append([]string{"group", "resource", "of"}, more...), nil)
	}
	return stalenessCollector{
		report: report,
		state: byResource("svm_storage_state",
			"1 for Current, Stale or Unknown. Current has an assurance.", "state", "assurance"),
		asOf: byResource("svm_storage_state_timestamp_seconds", "When the state was found."),
		form: byResource("svm_storage_form",
			"1 for the key or version with the role written, and for up to 5 with the role old.", "name", "role"),
		since: prometheus.NewDesc("svm_write_key_since_timestamp_seconds",
			"When a resource's write key was first seen in use. Absent while that key is not known.", []string{"group", "resource", "key"}, nil),
		agree: prometheus.NewDesc("svm_apiservers_agree",
			"1 if every API server has the same keys and release, 0 if not. Absent if that cannot be seen.", nil, nil),
		polled: prometheus.NewDesc("svm_apiservers_polled_timestamp_seconds",
			"When the API servers were last asked. Absent while they cannot be read.", nil, nil),
	}
}

func (c stalenessCollector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{c.state, c.asOf, c.form, c.since, c.agree, c.polled} {
		descriptions <- description
	}
}

func (c stalenessCollector) Collect(samples chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value int64, labels ...string) {
		samples <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(value), labels...)
	}
	report := c.report()
	for of, answers := range map[string]map[string]staleness.Answer{"key": report.Keys, "version": report.Versions} {
		for name, answer := range answers {
			resource := schema.ParseGroupResource(name)
			gauge(c.state, 1, resource.Group, resource.Resource, of, string(answer.State), string(answer.Assurance))
			gauge(c.asOf, answer.AsOf.Unix(), resource.Group, resource.Resource, of)
			for form, role := range rolesIn(answer) {
				gauge(c.form, 1, resource.Group, resource.Resource, of, form, role)
			}
		}
	}
	for name, inUse := range report.WriteKeys {
		resource := schema.ParseGroupResource(name)
		gauge(c.since, inUse.Since.Unix(), resource.Group, resource.Resource, safetext.Clip(inUse.Key.String(), maxLabel))
	}
	if report.Polled == nil || report.Polled.Servers == nil {
		return
	}
	gauge(c.polled, report.Polled.At.Unix())
	switch servers := report.Polled.Servers; {
	case !servers.Encryption().Agreed || servers.ReleasesDiffer():
		gauge(c.agree, 0)
	case servers.Gap == "" && servers.SameKeys():
		gauge(c.agree, 1)
	}
}

// rolesIn returns the role label of each key or version in an answer. Two that are clipped to one label give one series.
func rolesIn(answer staleness.Answer) map[string]string {
	roles := map[string]string{}
	for _, old := range answer.Old {
		roles[safetext.Clip(old, maxLabel)] = "old"
	}
	roles[safetext.Clip(answer.Target, maxLabel)] = "written"
	delete(roles, "")
	return roles
}
