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

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/provenance"
)

const (
	pollInterval   = time.Second
	noteInterval   = 30 * time.Second
	requestTimeout = 30 * time.Second
)

// cluster watches the API servers through their restarts.
type cluster struct {
	config *rest.Config
	client kubernetes.Interface
	pool   *apiservers.Pool
	clock  clock.Clock
	note   func(string)
}

func newCluster(config *rest.Config, clock clock.Clock, note func(string)) (*cluster, error) {
	bounded := rest.CopyConfig(config)
	bounded.Timeout = requestTimeout
	client, err := kubernetes.NewForConfig(bounded)
	return &cluster{config: config, client: client, pool: apiservers.NewPool(config, clock), clock: clock, note: note}, err
}

func (c *cluster) close() { c.pool.Close() }

func (c *cluster) id(ctx context.Context) (types.UID, error) {
	return provenance.ClusterID(ctx, c.config)
}

// view is one look at the API servers.
type view struct {
	apiservers.State
	// members has every server with a Lease, live or not.
	members  []member
	notReady []apiservers.NotReady
}

func (c *cluster) look(ctx context.Context) (view, error) {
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
func (c *cluster) poll(ctx context.Context, pending func() (string, error)) error {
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
		err = pacing.Sleep(ctx, c.clock, pollInterval)
		if err != nil && noted != "" {
			return fmt.Errorf("%w while waiting: %s", err, noted)
		}
		if err != nil {
			return err
		}
	}
}
