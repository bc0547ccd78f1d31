package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/tools/cache"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// NewCRDs returns a collector that reads an informer's CRDs at each scrape.
func NewCRDs(crds cache.Store) prometheus.Collector {
	stale := prometheus.NewDesc("svm_crd_stale_stored_versions",
		"Entries of a CRD's status.storedVersions other than its storage version.", []string{"crd"}, nil)
	return crdCollector{crds: crds, stale: stale}
}

type crdCollector struct {
	crds  cache.Store
	stale *prometheus.Desc
}

func (c crdCollector) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- c.stale }

func (c crdCollector) Collect(samples chan<- prometheus.Metric) {
	for _, obj := range c.crds.List() {
		definition := crdmodel.From(obj.(*apiextensionsv1.CustomResourceDefinition))
		old := len(definition.OldStoredVersions())
		samples <- prometheus.MustNewConstMetric(c.stale, prometheus.GaugeValue, float64(old), definition.Metadata.Name)
	}
}
