package pacing

import (
	"testing"
	"time"

	testingclock "k8s.io/utils/clock/testing"
)

func TestSlowWorkLeavesTheWindowButNotTheCeiling(t *testing.T) {
	const ceiling = initialWindow + 3
	for name, c := range map[string]struct {
		fastest, age time.Duration
		want         int
	}{
		"work that has just begun":   {age: slowAfter / 2, want: initialWindow},
		"work that hangs":            {age: slowAfter, want: ceiling},
		"a server that is just slow": {fastest: slowAfter, age: 2 * slowAfter, want: initialWindow},
	} {
		clock := testingclock.NewFakeClock(time.Unix(1e9, 0))
		pacer := New(1e6, 1e6, ceiling, clock)
		flow := pacer.NewFlow(Fast, func() float64 { return 0 }, func(time.Duration) {})
		flow.fastest = c.fastest
		var releases []func()
		fill := func() {
			for flow.hasPlace() {
				if err := flow.Acquire(t.Context()); err != nil {
					t.Fatal(err)
				}
				releases = append(releases, flow.Occupy())
			}
		}
		fill()
		clock.Step(c.age)
		flow.update((*Pacer).setSlowWorkAside)
		fill()
		for _, release := range releases {
			release()
		}
		if len(releases) != c.want || pacer.all.inFlight != 0 || pacer.slow != 0 || len(pacer.occupied) != 0 {
			t.Errorf("%s: %d were in flight, and %d and %d slow ones are left", name, len(releases), pacer.all.inFlight, pacer.slow)
		}
	}
}
