package assurance

import (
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
	knowing := countFunc(state.Servers, func(server apiservers.Server) bool {
		return slices.ContainsFunc(providers, func(provider keyconfig.Key) bool {
			id := server.KeyIDs()[provider.Name]
			isNew := id != "" && id != c.From[provider.Name]
			return isNew && (c.To == "" || id == c.To)
		})
	})
	differsFromFirst := func(server apiservers.Server) bool {
		return slices.ContainsFunc(providers, func(provider keyconfig.Key) bool {
			return server.KeyIDs()[provider.Name] != state.Servers[0].KeyIDs()[provider.Name]
		})
	}
	switch {
	case state.Gap != "":
		return state.Gap
	case knowing < len(state.Servers):
		return Observation{State: state}.someServers(knowing, "has", "have") + " seen the new KMS key ID"
	case slices.ContainsFunc(state.Servers, differsFromFirst):
		return "the API servers see different KMS key IDs"
	}
	return ""
}

// Retires judges whether a rotation may go on to remove these keys.
func (r Report) Retires(keys []keyconfig.Key) Judgement {
	// With nothing stored, verify has no key to speak of. The hash then shows which one is written.
	nothingStored := len(r.Resources) > 0 && len(r.Findings) == 1 && r.Findings[0].Kind == KindNothingCounted
	if nothingStored && r.Keys != nil && r.Keys.BySecrets {
		return judge(true, nil)
	}
	if len(r.Findings) > 0 {
		return judge(false, r.Findings)
	}
	for _, key := range keys {
		if r.Keys == nil || !slices.Contains(r.Keys.CanGo, key) {
			return judge(false, unsafef("%s is still needed", key))
		}
	}
	return judge(r.Verdict == verdict.Fine, nil)
}
