// Package provenance says on which cluster, when and by what a verdict was given.
package provenance

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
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
	client, err := metadata.NewForConfig(clients.Config)
	if err != nil {
		return "", err
	}
	namespace, err := client.Resource(corev1.SchemeGroupVersion.WithResource("namespaces")).Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return namespace.UID, nil
}

// Gather takes the servers that the verdict rests on. clients is nil if none was asked.
func Gather(ctx context.Context, clients *cluster.Clients, clock clock.Clock, servers apiservers.State) Record {
	r := Record{Time: clock.Now(), Version: version.String(), Servers: servers.Servers}
	if clients == nil {
		r.NotSeen = []string{"no API server was asked, so the cluster is not identified"}
		return r
	}
	var err error
	if r.Cluster, err = ClusterID(ctx, clients); err != nil {
		r.NotSeen = append(r.NotSeen, "the uid of kube-system: "+apierror.Message(err))
	}
	if servers.Gap != "" {
		r.NotSeen = append(r.NotSeen, "every API server: "+servers.Gap)
	}
	for _, server := range servers.Servers {
		if server.Configured() && server.ConfigHash == "" {
			r.NotSeen = append(r.NotSeen, "the hash of the file that "+server.Name()+" has loaded")
		}
	}
	return r
}

// Servers is for a verdict that has not read them itself.
func Servers(ctx context.Context, clients *cluster.Clients, clock clock.Clock) apiservers.State {
	pool := apiservers.NewPool(clients.Config, clock)
	defer pool.Close()
	scrape, err := pool.Scrape(ctx, clock.Now())
	if err != nil {
		return apiservers.State{Gap: apierror.Message(err)}
	}
	return scrape.State
}
