package keycheck

import (
	"context"
	"maps"
	"strings"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// renewalPeriod outlasts the 10 s in which a running API server renews its Lease.
const renewalPeriod = 15 * time.Second

// anyServerRuns watches the API servers' Leases in etcd for one renewal.
func anyServerRuns(ctx context.Context, config storage.EtcdConfig, clock clock.Clock) (bool, error) {
	etcd, err := storage.OpenEtcd(config)
	if err != nil {
		return false, err
	}
	defer etcd.Close()
	first, err := leaseRevisions(ctx, etcd)
	if err != nil || len(first) == 0 {
		return false, err
	}
	for began := clock.Now(); clock.Since(began) < renewalPeriod; {
		if err := pacing.Sleep(ctx, clock, time.Second); err != nil {
			return false, err
		}
		latest, err := leaseRevisions(ctx, etcd)
		if err != nil {
			return false, err
		}
		if !maps.Equal(first, latest) {
			return true, nil
		}
	}
	return false, nil
}

func leaseRevisions(ctx context.Context, etcd *storage.Etcd) (map[string]int64, error) {
	revisions := map[string]int64{}
	err := etcd.Scan(ctx, "leases/kube-system/", func(v storage.Value) {
		if strings.HasPrefix(v.Path, storage.IdentityLeases) {
			revisions[v.Path] = v.Revision
		}
	})
	return revisions, err
}
