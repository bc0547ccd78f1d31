package rotate

import (
	"slices"
	"testing"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
)

func running(processes int, leases ...string) apiservers.State {
	return apiservers.State{Servers: make([]apiservers.Server, processes), Leases: leases}
}

func TestMissingServers(t *testing.T) {
	both := []member{{Lease: "a", Hostname: "cp1"}, {Lease: "b", Hostname: "cp2"}}
	known := roster{}.updated(both, running(2, "a", "b"), nil)
	forgotten := known.updated(both, running(1, "a"), []string{"cp2"})
	sharing := roster{}.updated(both[:1], running(2, "a"), nil)
	for name, c := range map[string]struct {
		roster roster
		leases []member
		state  apiservers.State
		forget []string
		want   []string
	}{
		"all run":                  {roster: known, leases: both, state: running(2, "a", "b")},
		"down before the rotation": {leases: both, state: running(1, "a"), want: []string{"cp2"}},
		"its Lease is gone":        {roster: known, leases: both[:1], state: running(1, "a"), want: []string{"cp2"}},
		"another took its place":   {roster: known, leases: []member{{Lease: "c"}}, state: running(2, "a", "c"), want: []string{"cp2"}},
		"given up by its Lease":    {roster: known, state: running(1, "a"), forget: []string{"b"}},
		"another is given up":      {roster: known, state: running(1, "a"), forget: []string{"cp1"}, want: []string{"cp2"}},
		"given up in an early run": {roster: forgotten, leases: both, state: running(1, "a")},
		"came back, and died again": {
			roster: forgotten.updated(both, running(2, "a", "b"), nil),
			state:  running(1, "a"),
			want:   []string{"cp2"},
		},
		"one of two with one name": {roster: sharing, state: running(1, "a"), want: []string{unnamed}},
		"that one given up":        {roster: sharing, state: running(1, "a"), forget: []string{unnamed}},
	} {
		if got := c.roster.updated(c.leases, c.state, c.forget).missing(c.state); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
