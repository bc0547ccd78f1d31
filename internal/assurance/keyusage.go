package assurance

import (
	"maps"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// KeyUsage is the evidence for whether a resource needs migrating after a change of the EncryptionConfiguration.
type KeyUsage struct {
	Observation
	// NeedsNoKey means that it has no objects, or that no server has a rule for it.
	NeedsNoKey bool
	// Rewritten counts the objects that the search for the write key found stale.
	Rewritten int
	// Count is against the write key, and nil if it could not be made.
	Count *etcd.Count
}

// NoServerHasARule reports whether the resource is outside every server's rules. Each must have read one of its objects before state.
func NoServerHasARule(state apiservers.State, s Subject) bool {
	mayHaveARule := func(server apiservers.Server) bool { return !leavesUncovered(server, s) }
	return !state.NoMetrics && !slices.ContainsFunc(state.Servers, mayHaveARule)
}

// Stale reports whether some object was seen under another key.
func (u KeyUsage) Stale() bool { return u.Rewritten > 0 || u.Count != nil && u.Count.Stale > 0 }

// Current reports whether every object is shown to need no write.
func (u KeyUsage) Current() bool {
	allCounted := u.Count != nil && u.Count.Undecided == 0
	return u.NeedsNoKey || allCounted && !u.Stale()
}

// Level says what Current rests on.
func (u KeyUsage) Level() Level {
	if u.State.Gap != "" {
		return Assumed
	}
	return Verified
}

// OldKeys returns the keys, besides the write key, under which objects were counted.
func (u KeyUsage) OldKeys() (keys []keyconfig.Key) {
	if u.Count == nil {
		return nil
	}
	for form := range maps.Keys(u.Count.Forms) {
		if u.Target().Excludes(form) {
			keys = append(keys, form.Key)
		}
	}
	slices.SortFunc(keys, keyconfig.Compare)
	return keys
}
