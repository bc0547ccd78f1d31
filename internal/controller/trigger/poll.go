package trigger

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/safetext"
)

// pollRetryPeriod is the longest wait after a failed poll.
const pollRetryPeriod = 5 * time.Second

// keepPolling runs beside the passes, so that a slow API server does not delay the reaction to a CRD.
func (c *Controller) keepPolling(ctx context.Context, wake func()) {
	logger := klog.FromContext(ctx)
	defer c.servers.Close()
	for lastGap := ""; ctx.Err() == nil; {
		wait := c.options.PollPeriod
		seen, gap, err := c.poll(ctx)
		if seen != nil {
			c.latest.Store(seen)
			wake()
		}
		if err != nil && ctx.Err() == nil {
			logger.Error(err, "Could not check storage versions and keys, and will try again")
			wait = min(wait, pollRetryPeriod)
		}
		if gap != "" && gap != lastGap {
			logger.Info("A key change may go unnoticed", "cause", safetext.Line(gap))
		}
		lastGap = gap
		select {
		case <-ctx.Done():
		case <-c.clock.After(wait):
		}
	}
}

// poll returns the storage versions even when the encryption state cannot be read.
func (c *Controller) poll(ctx context.Context) (seen *polled, gap string, err error) {
	// A group whose discovery fails keeps its place in the record, and is caught up with later.
	stores, _, err := c.catalog.Stores(ctx)
	if err != nil {
		return nil, "", err
	}
	seen = &polled{builtins: map[string]string{}}
	for _, store := range stores {
		_, notCRD := c.crds.Lister().Get(store.String())
		if notCRD != nil && store.StorageVersionHash != "" && len(store.MissingVerbs()) == 0 {
			seen.builtins[store.String()] = store.StorageVersionHash
		}
	}
	scrape, err := c.servers.Scrape(ctx, c.clock.Now())
	if err != nil {
		return seen, "", err
	}
	if !scrape.NoMetrics {
		seen.encryption = encryptionIn(scrape.State)
	}
	return seen, scrape.Gap, nil
}
