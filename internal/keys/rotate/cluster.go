package rotate

import (
	"cmp"
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
)

const (
	pollInterval   = time.Second
	noteInterval   = 30 * time.Second
	requestTimeout = 30 * time.Second
)

// liveCluster watches the API servers through their restarts.
type liveCluster struct {
	*cluster.Clients
	note func(string)
}

// bounded limits one request, since a server that is being restarted may never answer it.
func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, requestTimeout)
}

func (c *liveCluster) leases() coordinationv1client.LeaseInterface {
	return c.Coordination.Leases(metav1.NamespaceSystem)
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
	members, err := c.members(ctx)
	if err != nil {
		return view{}, fmt.Errorf("listing the API servers' Leases: %w", err)
	}
	scrape, err := c.Servers.Scrape(ctx, c.Clock.Now())
	if err != nil {
		return view{}, err
	}
	return view{State: scrape.State, members: members, notReady: scrape.NotReady(ctx)}, nil
}

func (c *liveCluster) members(ctx context.Context) (members []member, _ error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	identities := pager.Pager[*coordinationv1.LeaseList]{
		List:  c.leases().List,
		First: metav1.ListOptions{LabelSelector: apiservers.IdentityLabel},
		// No retry: that the servers do not answer is a fact that the next step follows from.
		Recover: pager.GiveUp,
	}
	err := identities.Each(ctx, func(page *coordinationv1.LeaseList) {
		for _, lease := range page.Items {
			members = append(members, member{Lease: lease.Name, Hostname: lease.Labels[corev1.LabelHostname]})
		}
	})
	return members, err
}

// await calls pending until that gives no reason to wait. It tells the user each new reason, and repeats it now and then.
func (c *liveCluster) await(ctx context.Context, pending func() (reason string, _ error)) error {
	var noted string
	var notedAt time.Time
	var failure error
	interruption := poll.Until(ctx, c.Clock, pollInterval, func() (done bool, _ error) {
		reason, err := pending()
		switch {
		case ctx.Err() != nil: // Whatever pending says comes of that. The wait ends with the context's cause.
		case err != nil, reason == "":
			failure = err
			return true, nil
		case reason != noted || c.Clock.Since(notedAt) >= noteInterval:
			noted = reason
			notedAt = c.Clock.Now()
			c.note("Waiting: " + reason)
		}
		return false, nil
	})
	if interruption != nil && noted != "" {
		return fmt.Errorf("%w while waiting: %s", interruption, noted)
	}
	return cmp.Or(interruption, failure)
}
