// Package metrics defines the controller's Prometheus metrics.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// NewObserver registers the engine's metrics, and returns the hooks that feed them.
func NewObserver(registry prometheus.Registerer) migrator.Observer {
	factory := promauto.With(registry)
	objects := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "svm_objects_total",
		Help: "Objects that reached an outcome, dry runs aside.",
	}, []string{"group", "resource", "outcome"})
	changed := map[string]*prometheus.CounterVec{
		migrator.FindingPruned: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "svm_objects_pruned_total",
			Help: "Objects that lost a value in their write, after they were saved.",
		}, []string{"group", "resource"}),
		migrator.FindingMutated: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "svm_objects_mutated_total",
			Help: "Objects that admission changed in their write.",
		}, []string{"group", "resource"}),
	}
	writes := factory.NewHistogram(prometheus.HistogramOpts{
		Name:    "svm_write_duration_seconds",
		Help:    "Latency of object writes.",
		Buckets: prometheus.ExponentialBuckets(0.002, 2, 15),
	})
	throttled := factory.NewCounter(prometheus.CounterOpts{
		Name: "svm_throttled_seconds_total",
		Help: "Time that migrations were held back by a rate limit or by a 429.",
	})
	return migrator.Observer{
		Object: func(resource schema.GroupResource, outcome migrator.Outcome) {
			objects.WithLabelValues(resource.Group, resource.Resource, string(outcome)).Inc()
		},
		Finding: func(resource schema.GroupResource, reason string) {
			if counter, counted := changed[reason]; counted {
				counter.WithLabelValues(resource.Group, resource.Resource).Inc()
			}
		},
		Write:     func(latency time.Duration) { writes.Observe(latency.Seconds()) },
		Throttled: func(delay time.Duration) { throttled.Add(max(delay.Seconds(), 0)) },
	}
}

// NewLeader registers the gauge that tells the working replica from a standby.
func NewLeader(registry prometheus.Registerer) prometheus.Gauge {
	return promauto.With(registry).NewGauge(prometheus.GaugeOpts{
		Name: "svm_leader",
		Help: "1 on the replica that does the work, 0 on a standby.",
	})
}
