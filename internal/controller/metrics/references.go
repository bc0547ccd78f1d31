package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/svm-controller/svm-controller/internal/controller/dangling"
)

// NewReferences returns a collector of what references-controller could not mend, or see.
func NewReferences(report func() dangling.Report) prometheus.Collector {
	byCRD := prometheus.NewDesc("svm_crd_dangling_references",
		"Objects, Helm records and admission rules that references-controller could not mend. Absent if there are none.",
		[]string{"crd"}, nil)
	complete := prometheus.NewDesc("svm_references_scan_complete", "1 if the last scan for references saw every resource.", nil, nil)
	return referenceCollector{report: report, byCRD: byCRD, complete: complete}
}

type referenceCollector struct {
	report          func() dangling.Report
	byCRD, complete *prometheus.Desc
}

func (c referenceCollector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- c.byCRD
	descriptions <- c.complete
}

func (c referenceCollector) Collect(samples chan<- prometheus.Metric) {
	report := c.report()
	if !report.Scanned {
		return
	}
	complete := 0.0
	if report.Complete {
		complete = 1
	}
	samples <- prometheus.MustNewConstMetric(c.complete, prometheus.GaugeValue, complete)
	for crd, count := range report.Dangling {
		samples <- prometheus.MustNewConstMetric(c.byCRD, prometheus.GaugeValue, float64(count), crd)
	}
}
