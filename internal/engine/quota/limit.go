package quota

import (
	"cmp"
	"context"
	"time"

	"k8s.io/utils/clock"
)

const (
	// etcdDefault is the quota of an etcd without --quota-backend-bytes, and etcdAdvised the most that etcd advises.
	etcdDefault = 2 << 30
	etcdAdvised = 8 << 30
	// readInterval lets a long-running controller notice that the quota was changed.
	readInterval = time.Minute
)

// limit is what is known of etcd's quota. The API server does not show it.
type limit struct {
	stated int64
	read   func(context.Context) int64
	clock  clock.PassiveClock

	fromEtcd int64
	readAt   time.Time
}

// quota returns the quota of an etcd whose file has this size.
func (l *limit) quota(ctx context.Context, size int64) int64 {
	if l.stated == 0 && (l.readAt.IsZero() || l.clock.Since(l.readAt) > readInterval) {
		l.fromEtcd = cmp.Or(l.read(ctx), l.fromEtcd)
		if ctx.Err() == nil {
			l.readAt = l.clock.Now()
		}
	}
	switch {
	case !l.assumed():
		return cmp.Or(l.stated, l.fromEtcd)
	case size > etcdDefault:
		return etcdAdvised
	}
	return etcdDefault
}

func (l *limit) assumed() bool { return l.stated == 0 && l.fromEtcd == 0 }
