package assurance

import (
	"cmp"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// KeyIDChange is a change of a KMS v2 key, which happens outside the cluster. It is stored.
type KeyIDChange struct {
	// From has the hash of each provider's old key ID. To is that of the new one, if it was named.
	From map[string]string `json:"from,omitempty"`
	To   string            `json:"to,omitempty"`
}

// Pending says why not every server is shown to know a new key ID of one of the providers, or returns "".
func (c KeyIDChange) Pending(state apiservers.State, providers []keyconfig.Key) string {
	knowing := countFunc(state.Servers, func(s apiservers.Server) bool {
		return slices.ContainsFunc(providers, func(provider keyconfig.Key) bool {
			id := s.KeyIDs()[provider.Name]
			return id != "" && id != c.From[provider.Name] && id == cmp.Or(c.To, id)
		})
	})
	switch {
	case state.Gap != "":
		return state.Gap
	case knowing < len(state.Servers):
		return Observation{State: state}.someServers(knowing, "has", "have") + " seen the new KMS key ID"
	case slices.ContainsFunc(state.Servers, func(s apiservers.Server) bool {
		return slices.ContainsFunc(providers, func(p keyconfig.Key) bool { return s.KeyIDs()[p.Name] != state.Servers[0].KeyIDs()[p.Name] })
	}):
		return "the API servers see different KMS key IDs"
	}
	return ""
}

// Retires judges whether a rotation may go on to remove these keys.
func (r Report) Retires(keys []keyconfig.Key) Judgement {
	objections := findingsOf(r.Resources)
	// With nothing stored, verify has no key to speak of. The hash then shows which one is written.
	nothingStored := len(r.Resources) > 0 && r.Keys != nil && r.Keys.BySecrets && slices.Equal(r.Reasons, []string{nothingCounted})
	if nothingStored && len(objections) == 0 {
		return judge(true, nil)
	}
	objections = r.Findings
	for _, key := range keys {
		if len(objections) == 0 && (r.Keys == nil || !slices.Contains(r.Keys.CanGo, key)) {
			objections = unsafef("%s is still needed", key)
		}
	}
	return judge(r.Verdict == verdict.Fine, objections)
}
