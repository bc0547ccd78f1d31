package rotate

import (
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
)

// unnamed stands for servers that share a hostname, and so a Lease, with another.
const unnamed = "unnamed"

// roster is the API servers that a rotation has known. A dead server's Lease is deleted after an hour, and the server can still come back.
type roster struct {
	Members []member `json:"members,omitempty"`
	// Processes is the most servers that have answered at once, less those that were forgotten.
	Processes int `json:"processes,omitempty"`
}

type member struct {
	Lease     string `json:"lease"`
	Hostname  string `json:"hostname,omitempty"`
	Forgotten bool   `json:"forgotten,omitempty"`
}

func (m member) name() string {
	if m.Hostname != "" {
		return m.Hostname
	}
	return m.Lease
}

func (m member) isCalled(name string) bool { return name == m.Lease || name == m.name() }

// updated takes in the servers that have a Lease, live or not, and gives up those of forget that are not running.
func (r roster) updated(leases []member, state apiservers.State, forget []string) roster {
	r.Members = slices.Clone(r.Members)
	for _, lease := range leases {
		if !slices.ContainsFunc(r.Members, func(m member) bool { return m.Lease == lease.Lease }) {
			r.Members = append(r.Members, lease)
		}
	}
	for i, m := range r.Members {
		switch {
		case slices.Contains(state.Leases, m.Lease):
			r.Members[i].Forgotten = false
		case !m.Forgotten && slices.ContainsFunc(forget, m.isCalled):
			r.Members[i].Forgotten = true
			r.Processes--
		}
	}
	if slices.Contains(forget, unnamed) && state.Gap == "" {
		r.Processes = min(r.Processes, len(state.Servers)+len(r.missingMembers(state)))
	}
	// Behind a balancer that spreads requests, a process that has ended can be counted beside the one that replaced it.
	if !state.Spread {
		r.Processes = max(r.Processes, len(state.Servers))
	}
	return r
}

func (r roster) missingMembers(state apiservers.State) (names []string) {
	for _, m := range r.Members {
		if !m.Forgotten && !slices.Contains(state.Leases, m.Lease) {
			names = append(names, m.name())
		}
	}
	return names
}

// missing names the servers that are not running, and were not given up.
func (r roster) missing(state apiservers.State) []string {
	names := r.missingMembers(state)
	if state.Gap == "" && len(state.Servers)+len(names) < r.Processes {
		names = append(names, unnamed)
	}
	return names
}

func (r roster) forgotten() (names []string) {
	for _, m := range r.Members {
		if m.Forgotten {
			names = append(names, m.name())
		}
	}
	return names
}

// checkForget refuses a name that gives up nothing. A server that has just died still has a live Lease, and shows as a Gap.
func (r roster) checkForget(forget []string, state apiservers.State) error {
	var known []string
	for _, m := range r.Members {
		known = append(known, m.name())
	}
	for _, name := range forget {
		at := slices.IndexFunc(r.Members, func(m member) bool { return m.isCalled(name) })
		switch {
		case name == unnamed:
		case at < 0:
			return fmt.Errorf("--forget-server: no API server is called %q. There are %s", name, list(known))
		case state.Gap == "" && !r.Members[at].Forgotten:
			return fmt.Errorf("--forget-server: %s is running, so it takes part in the rotation. Leave the flag out", name)
		}
	}
	return nil
}
