package apiservers

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Server is an API server that was reached.
type Server struct {
	Metrics
	Settings
	// Lease names its identity Lease, if the metrics allow the two to be matched.
	Lease string
	// Hostname is known wherever Lease is, and for the only server that is left over.
	Hostname string
}

// Name identifies the server in messages.
func (s Server) Name() string {
	if s.Hostname != "" {
		return s.Hostname
	}
	if s.StartedAt().IsZero() {
		return "the API server"
	}
	return "the API server started at " + s.StartedAt().Format(time.RFC3339)
}

// StartedAt is zero if neither the metrics nor /statusz could be read.
func (s Server) StartedAt() time.Time {
	if s.Started == 0 {
		return s.StartTime.UTC()
	}
	return time.Unix(int64(s.Started), 0).UTC()
}

// State is what the API servers said at one time, as plain data. It is shared, so it must not be changed.
type State struct {
	// Servers has an entry for each process reached, and at least one.
	Servers []Server
	// Leases names the identity Leases of the live servers.
	Leases []string
	// Hostnames has the hostname in each of those Leases, by the Lease's name.
	Hostnames map[string]string
	// Unreached counts the Leases that none of the Servers answers for.
	Unreached int
	// Gap says why Servers may not be all of the live ones. It is empty if they are.
	Gap string
	// NoMetrics means that the Metrics are empty, or cannot be tied to a connection. Gap says why.
	NoMetrics bool
	// Spread means that a balancer hands each request, and not each connection, to a server of its choice.
	Spread bool
	// Restarting means that a server was lost in the last minute, and none has taken its place yet.
	Restarting bool
}

// Encryption is the encryption state of the servers that were reached.
type Encryption struct {
	// Configured means that some server shows signs of an EncryptionConfiguration.
	Configured bool
	// SharedCounters means that some server's counters add all resources together.
	SharedCounters bool
	// Agreed means that no two servers show different config hashes or KMS key IDs.
	// Servers older than 1.34 show no config hash, and so may differ unseen.
	Agreed bool
	// ConfigHash, and each KMS v2 provider's current key ID hash, are set if Agreed.
	ConfigHash string
	KeyIDs     map[string]string
	// Resources were seen encrypted by some server since it started. Shared counters name none.
	Resources []string
}

// Encryption sums up the servers' metrics.
func (s State) Encryption() Encryption {
	first := s.Servers[0]
	sum := Encryption{Agreed: true, ConfigHash: first.ConfigHash, KeyIDs: map[string]string{}}
	for _, server := range s.Servers {
		sum.Configured = sum.Configured || server.Configured()
		sum.SharedCounters = sum.SharedCounters || server.SharedCounters()
		sum.Resources = append(sum.Resources, server.EncryptedResources()...)
		if server.ConfigHash != first.ConfigHash {
			sum.Agreed = false
		}
		// Only providers that both servers show are compared: one that a reload removed stays in the metrics until a restart.
		for provider, id := range server.KeyIDs() {
			if other, shared := sum.KeyIDs[provider]; shared && other != id {
				sum.Agreed = false
			}
			sum.KeyIDs[provider] = id
		}
	}
	if !sum.Agreed {
		sum.ConfigHash = ""
		sum.KeyIDs = nil
	}
	slices.Sort(sum.Resources)
	sum.Resources = slices.Compact(sum.Resources)
	return sum
}

// KeyNames returns the names of the keys that some server has used since it started.
func (s State) KeyNames() []string {
	names := sets.New[string]()
	for _, server := range s.Servers {
		for key := range server.usage(Metrics{}, func(Series) bool { return true }) {
			names.Insert(key.Name)
		}
	}
	return sets.List(names.Delete(""))
}

// ConfigsDiffer reports whether the servers are seen not to have loaded one file.
func (s State) ConfigsDiffer() bool {
	differs := func(server Server) bool { return server.ConfigHash != s.Servers[0].ConfigHash }
	return !s.NoMetrics && slices.ContainsFunc(s.Servers, differs)
}

// SameKeys reports whether the metrics alone show that all servers reached write the same keys.
func (s State) SameKeys() bool {
	encryption := s.Encryption()
	oneKnownFile := encryption.Agreed && encryption.ConfigHash != ""
	return len(s.Servers) == 1 || !encryption.Configured || oneKnownFile
}

// ReleasesDiffer reports whether the servers are seen to be in the middle of an upgrade.
func (s State) ReleasesDiffer() bool {
	return slices.ContainsFunc(s.Servers, func(server Server) bool { return server.Release != s.Servers[0].Release })
}

// GapRemedy says how to close the Gap.
func (s State) GapRemedy() string {
	switch {
	case s.Unreached > 0:
		return "Connect through a load balancer that reaches every API server, or from a network that reaches their own addresses, " +
			"with get on the EndpointSlice default/kubernetes"
	case s.NoMetrics:
		return "Allow get on the non-resource URL /metrics, and list on Leases in kube-system"
	case len(s.Leases) == 0:
		return "Allow list on Leases in kube-system, and leave the feature gate APIServerIdentity on"
	default:
		return "Wait until the upgrade of the control plane has finished"
	}
}

// LostEtcdSince reports whether a server's watch on etcd was cut after an earlier state, which voids what CheckLists showed then.
func (s State) LostEtcdSince(earlier State) bool {
	return slices.ContainsFunc(s.Servers, func(server Server) bool {
		at := earlier.indexOf(server.Metrics)
		if at < 0 {
			return false
		}
		was := earlier.Servers[at]
		newlyLost := server.LostEtcd && !was.LostEtcd
		return newlyLost || server.cutWatches > was.cutWatches
	})
}
