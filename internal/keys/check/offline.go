package check

import (
	"context"
	"maps"
	"strings"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

// renewalPeriod outlasts the 10 s in which a running API server renews its Lease.
const renewalPeriod = 15 * time.Second

// anyServerRuns watches the API servers' Leases in etcd for one renewal.
func anyServerRuns(ctx context.Context, reader etcd.Reader, clock clock.Clock) (running bool, _ error) {
	var first map[string]int64
	var began time.Time
	err := poll.Until(ctx, clock, time.Second, func() (bool, error) {
		latest, err := leaseRevisions(ctx, reader)
		if err != nil {
			return false, err
		}
		if first == nil {
			first = latest
			began = clock.Now()
			return len(first) == 0, nil
		}
		running = !maps.Equal(first, latest)
		return running || clock.Since(began) >= renewalPeriod, nil
	})
	return running, err
}

func leaseRevisions(ctx context.Context, reader etcd.Reader) (map[string]int64, error) {
	revisions := map[string]int64{}
	err := reader.Scan(ctx, "leases/kube-system/", func(v etcd.Value) {
		if strings.HasPrefix(v.Path, etcd.IdentityLeases) {
			revisions[v.Path] = v.Revision
		}
	})
	return revisions, err
}
