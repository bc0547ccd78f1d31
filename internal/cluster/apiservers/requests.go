package apiservers

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
)

// Traffic is what clients have asked of one resource in one version.
type Traffic struct {
	// Lists counts finished lists and watches, and Others all other requests. Watches are open now.
	Lists, Others, Watches int
	// Gets and Patches are part of Others. A dry run shows no write key, so it is not among the Patches.
	Gets, Patches int
}

func (t Traffic) plus(other Traffic) Traffic {
	return Traffic{
		Lists:   t.Lists + other.Lists,
		Others:  t.Others + other.Others,
		Watches: t.Watches + other.Watches,
		Gets:    t.Gets + other.Gets,
		Patches: t.Patches + other.Patches,
	}
}

// trafficRecorders are for two of the largest families, which are decoded only where they are needed.
func trafficRecorders() map[string]recorder {
	add := func(m *Metrics, labels map[string]string, more Traffic) {
		resource := resourceOf(labels).WithVersion(labels["version"])
		m.Traffic[resource] = m.Traffic[resource].plus(more)
	}
	return map[string]recorder{
		"apiserver_longrunning_requests": func(m *Metrics, labels map[string]string, value float64) {
			add(m, labels, Traffic{Watches: int(value)})
		},
		"apiserver_request_total": func(m *Metrics, labels map[string]string, value float64) {
			switch n := int(value); labels["verb"] {
			case "LIST", "WATCH":
				add(m, labels, Traffic{Lists: n})
			case "GET":
				add(m, labels, Traffic{Others: n, Gets: n})
			case "PATCH", "APPLY":
				if labels["dry_run"] != "" {
					add(m, labels, Traffic{Others: n})
				} else {
					add(m, labels, Traffic{Others: n, Patches: n})
				}
			default:
				add(m, labels, Traffic{Others: n})
			}
		},
	}
}

// Traffic adds up the requests that the servers have answered since they started.
func (s *Scrape) Traffic(ctx context.Context) (map[schema.GroupVersionResource]Traffic, error) {
	now, err := s.again(ctx, true)
	all := map[schema.GroupVersionResource]Traffic{}
	for _, server := range now.Servers {
		for resource, traffic := range server.Traffic {
			all[resource] = all[resource].plus(traffic)
		}
	}
	return all, err
}

// Answered returns at least how many of our n requests each server has answered since an earlier state of the same
// servers. Other clients' requests can only lower that, since ours are taken to be what the other servers cannot account for.
func (s State) Answered(n int, resource catalog.Resource, verb func(Traffic) int, earlier State) []int {
	labels := Labels(resource)
	rises := make([]int, len(s.Servers))
	all := 0
	for i, server := range s.Servers {
		for asked, traffic := range server.Traffic {
			if slices.Contains(labels, asked.GroupResource().String()) {
				rises[i] += verb(traffic) - verb(earlier.Servers[i].Traffic[asked])
			}
		}
		all += rises[i]
	}
	for i, rise := range rises {
		elsewhere := all - rise
		rises[i] = max(min(n-elsewhere, rise), 0)
	}
	return rises
}
