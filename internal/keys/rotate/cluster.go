package rotate

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/cluster/provenance"
)

const (
	pollInterval   = time.Second
	noteInterval   = 30 * time.Second
	requestTimeout = 30 * time.Second
)

// liveCluster watches the API servers through their restarts.
type liveCluster struct {
	clients *cluster.Clients
	client  kubernetes.Interface
	pool    *apiservers.Pool
	clock   clock.Clock
	note    func(string)
}

func newCluster(clients *cluster.Clients, clock clock.Clock, note func(string)) (*liveCluster, error) {
	bounded := rest.CopyConfig(clients.Config)
	bounded.Timeout = requestTimeout
	client, err := kubernetes.NewForConfig(bounded)
	return &liveCluster{clients: clients, client: client, pool: apiservers.NewPool(clients.Config, clock), clock: clock, note: note}, err
}

func (c *liveCluster) close() { c.pool.Close() }

func (c *liveCluster) id(ctx context.Context) (types.UID, error) {
	return provenance.ClusterID(ctx, c.clients)
}

// view is one look at the API servers.
type view struct {
	apiservers.State
	// members has every server with a Lease, live or not.
	members  []member
	notReady []apiservers.NotReady
}

func (c *liveCluster) look(ctx context.Context) (view, error) {
	// This comes first, so that a server which joins meanwhile is not taken for a dead one.
	leases, err := c.client.CoordinationV1().Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: apiservers.IdentityLabel})
	if err != nil {
		return view{}, fmt.Errorf("listing the API servers' Leases: %w", err)
	}
	scrape, err := c.pool.Scrape(ctx, c.clock.Now())
	if err != nil {
		return view{}, err
	}
	v := view{State: scrape.State, notReady: scrape.NotReady(ctx)}
	for _, lease := range leases.Items {
		v.members = append(v.members, member{Lease: lease.Name, Hostname: lease.Labels[corev1.LabelHostname]})
	}
	return v, nil
}

// poll says what it waits for, until that is nothing.
func (c *liveCluster) poll(ctx context.Context, pending func() (string, error)) error {
	noted, notedAt := "", c.clock.Now()
	for {
		reason, err := pending()
		switch {
		case ctx.Err() != nil:
		case err != nil, reason == "":
			return err
		case reason != noted || c.clock.Since(notedAt) >= noteInterval:
			noted, notedAt = reason, c.clock.Now()
			c.note("Waiting: " + reason)
		}
		err = poll.Sleep(ctx, c.clock, pollInterval)
		if err != nil && noted != "" {
			return fmt.Errorf("%w while waiting: %s", err, noted)
		}
		if err != nil {
			return err
		}
	}
}
