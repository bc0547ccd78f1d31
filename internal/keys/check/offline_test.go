package check

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/etcd"
)

// oneLease is an etcd with a Lease that is renewed at an interval.
type oneLease struct {
	etcd.Reader
	path     string
	created  time.Time
	interval time.Duration
}

func (l oneLease) Scan(_ context.Context, _ string, each func(etcd.Value)) error {
	each(etcd.Value{Path: l.path, Revision: int64(time.Since(l.created) / l.interval)})
	return nil
}

func TestARenewedLeaseShowsARunningServer(t *testing.T) {
	const identity = etcd.IdentityLeases + "a"
	for name, test := range map[string]struct {
		lease   oneLease
		running bool
		takes   time.Duration
	}{
		"renewed":           {lease: oneLease{path: identity, interval: 10 * time.Second}, running: true, takes: 10 * time.Second},
		"left behind":       {lease: oneLease{path: identity, interval: time.Hour}, takes: renewalPeriod},
		"another program's": {lease: oneLease{path: "leases/kube-system/kube-scheduler", interval: time.Second}},
	} {
		synctest.Test(t, func(t *testing.T) {
			test.lease.created = time.Now()
			running, err := anyServerRuns(t.Context(), test.lease, clock.RealClock{})
			took := time.Since(test.lease.created)
			if err != nil || running != test.running || took != test.takes {
				t.Errorf("%s: running is %t after %v: %v", name, running, took, err)
			}
		})
	}
}
