package apiservers

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const requestsMetric, openRequestsMetric = "apiserver_request_total", "apiserver_longrunning_requests"

// Traffic is what clients have asked of one resource in one version.
type Traffic struct {
	// Lists counts finished lists and watches, and Others all other requests. Watches are open now.
	Lists, Others, Watches int
}

// Traffic adds up the requests that the servers have answered since they started.
func (s *Scrape) Traffic(ctx context.Context) (map[schema.GroupVersionResource]Traffic, error) {
	all := map[schema.GroupVersionResource]Traffic{}
	for _, conn := range s.Conns {
		contentType, body, err := conn.getMetrics(ctx)
		if err != nil {
			return nil, err
		}
		families, err := decode(contentType, body, func(name []byte) bool { return string(name) == requestsMetric || string(name) == openRequestsMetric })
		if err != nil {
			return nil, err
		}
		for _, family := range families {
			for _, metric := range family.GetMetric() {
				labels := labelsOf(metric)
				resource, n := resourceOf(labels).WithVersion(labels["version"]), int(valueOf(metric))
				traffic := all[resource]
				switch {
				case family.GetName() == openRequestsMetric:
					traffic.Watches += n
				case labels["verb"] == "LIST" || labels["verb"] == "WATCH":
					traffic.Lists += n
				default:
					traffic.Others += n
				}
				all[resource] = traffic
			}
		}
	}
	return all, nil
}
