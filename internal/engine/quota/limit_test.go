package quota

import (
	"context"
	"errors"
	"testing"
	"time"

	"k8s.io/utils/clock"
	testingclock "k8s.io/utils/clock/testing"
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

func TestMissingSize(t *testing.T) {
	for name, test := range map[string]struct {
		// sizes are the answers in turn. The last is repeated.
		sizes []int64
		want  [2]error
	}{
		"a store that is not etcd": {[]int64{0}, [2]error{ErrNoSize, ErrNoSize}},
		"etcd is slow once":        {[]int64{0, 1}, [2]error{nil, nil}},
		"etcd stops answering":     {[]int64{1, 0}, [2]error{nil, errSizeLate}},
	} {
		now, asked := testingclock.NewFakeClock(time.Unix(1, 0)), 0
		guard := NewGuard(0, func(context.Context) int64 { return 0 }, now)
		probes := Probes{DatabaseBytes: func(context.Context, time.Time) (int64, error) {
			asked++
			return test.sizes[min(asked, len(test.sizes))-1], nil
		}}
		for i, want := range test.want {
			if _, err := guard.Reserve(t.Context(), probes); !errors.Is(err, want) {
				t.Errorf("%s, write %d: got %v, want %v", name, i, err, want)
			}
			now.Step(2 * grantLifetime)
		}
	}
}
