package rotate

import (
	"context"
	"fmt"
	"time"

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
	// expected is how many servers were live when this run first saw them all. One that stays down would come back with any file.
	expected int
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

func (c *cluster) state(ctx context.Context) (apiservers.State, error) {
	scrape, err := c.pool.Scrape(ctx, c.clock.Now())
	if err != nil {
		return apiservers.State{}, err
	}
	return scrape.State, nil
}

// waitFor returns once every live server is seen and ready, and nothing is pending.
func (c *cluster) waitFor(ctx context.Context, pending func(apiservers.State) string) (state apiservers.State, err error) {
	err = c.poll(ctx, func() string {
		scrape, err := c.pool.Scrape(ctx, c.clock.Now())
		if err != nil {
			return "no API server answers"
		}
		switch state = scrape.State; {
		case state.Gap != "":
			return state.Gap
		case len(state.Servers) < c.expected:
			return fmt.Sprintf("%d of %d API servers are running. If one is gone for good, run this command again", len(state.Servers), c.expected)
		case pending(state) != "":
			return pending(state)
		case len(scrape.NotReady(ctx)) > 0:
			return "an API server is not ready"
		}
		if c.expected == 0 {
			c.expected = len(state.Servers)
		}
		return ""
	})
	return state, err
}

// poll says what it waits for, until that is nothing.
func (c *cluster) poll(ctx context.Context, pending func() string) error {
	noted, notedAt := "", c.clock.Now()
	for {
		reason := pending()
		switch {
		case ctx.Err() != nil:
		case reason == "":
			return nil
		case reason != noted || c.clock.Since(notedAt) >= noteInterval:
			noted, notedAt = reason, c.clock.Now()
			c.note("Waiting: " + reason)
		}
		if err := pacing.Sleep(ctx, c.clock, pollInterval); err != nil && noted != "" {
			return fmt.Errorf("%w while waiting: %s", err, noted)
		} else if err != nil {
			return err
		}
	}
}
