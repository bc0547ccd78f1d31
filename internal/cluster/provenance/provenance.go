// Package provenance says on which cluster, when and by what a verdict was given.
package provenance

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/version"
)

const requestTimeout = 15 * time.Second

// Record goes with a verdict.
type Record struct {
	Cluster types.UID
	Time    time.Time
	Version string
	Servers []apiservers.Server
	// Counted says what was looked at and how, and NotSeen what was not.
	Counted, NotSeen []string
}

// ClusterID returns the uid of kube-system, which lasts as long as the cluster.
func ClusterID(ctx context.Context, clients *cluster.Clients) (types.UID, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	namespaces := clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("namespaces"))
	namespace, err := namespaces.Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return namespace.UID, nil
}

// Gather returns the record of a verdict that rests on these servers.
// clients is nil if no cluster was asked, which is why the clock is given apart.
func Gather(ctx context.Context, clients *cluster.Clients, clock clock.PassiveClock, servers apiservers.State) Record {
	record := Record{Time: clock.Now(), Version: version.String(), Servers: servers.Servers}
	if clients == nil {
		record.NotSeen = []string{"no API server was asked, so the cluster is not identified"}
		return record
	}
	id, err := ClusterID(ctx, clients)
	if err != nil {
		record.NotSeen = append(record.NotSeen, "the uid of kube-system: "+apierror.Message(err))
	}
	record.Cluster = id
	if servers.Gap != "" {
		record.NotSeen = append(record.NotSeen, "every API server: "+servers.Gap)
	}
	for _, server := range servers.Servers {
		if server.Configured() && server.ConfigHash == "" {
			record.NotSeen = append(record.NotSeen, "the hash of the file that "+server.Name()+" has loaded")
		}
	}
	return record
}

// ReadServers scrapes the API servers, for a verdict that has not read them itself. A failure shows as the state's Gap.
func ReadServers(ctx context.Context, clients *cluster.Clients) apiservers.State {
	scrape, err := clients.Servers.Scrape(ctx, clients.Clock.Now())
	if err != nil {
		return apiservers.State{Gap: apierror.Message(err)}
	}
	return scrape.State
}
