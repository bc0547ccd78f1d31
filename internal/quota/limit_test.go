package quota

import (
	"context"
	"testing"

	"k8s.io/utils/clock"
)

func TestQuota(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	for name, test := range map[string]struct{ stated, fromEtcd, size, want int64 }{
		"nothing is known":       {size: 100 * mib, want: 2 * gib},
		"just under the default": {size: 2 * gib, want: 2 * gib},
		"past the default":       {size: 2*gib + 1, want: 8 * gib},
		"etcd says":              {fromEtcd: 64 * mib, size: mib, want: 64 * mib},
		"the user says":          {stated: 16 * gib, fromEtcd: 64 * mib, size: 9 * gib, want: 16 * gib},
	} {
		l := limit{stated: test.stated, read: func(context.Context) int64 { return test.fromEtcd }, clock: clock.RealClock{}}
		if got := l.quota(t.Context(), test.size); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}
