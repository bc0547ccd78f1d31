package assurance

import (
	"cmp"
	"slices"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/encryption"
)

// Reloads has the number of times that each API server process has reloaded its keys, by its start time. It is stored.
type Reloads map[string]int

// ReloadsOf is taken before a file is written, so that servers without a hash can be seen to have loaded one since.
func ReloadsOf(state apiservers.State) Reloads {
	reloads := Reloads{}
	for _, server := range state.Servers {
		reloads[processID(server)] = server.Reloads
	}
	return reloads
}

// Rollout is a file on its way to the API servers.
type Rollout struct {
	File   *encryption.Config
	Before Reloads
}

// Pending says why not every server is shown to have the file, or returns "".
func (r Rollout) Pending(state apiservers.State) string {
	hashShown := slices.ContainsFunc(state.Servers, func(s apiservers.Server) bool { return s.ConfigHash != "" })
	loaded := countFunc(state.Servers, func(s apiservers.Server) bool {
		if s.ConfigHash != "" || hashShown && !s.Configured() { // Beside one that shows a hash, that one has no file at all.
			return r.File.HasHash(s.ConfigHash)
		}
		reloads, sameProcess := r.Before[processID(s)]
		return !sameProcess || s.Reloads > reloads
	})
	if state.Gap != "" || loaded == len(state.Servers) {
		return state.Gap
	}
	o, what := Observation{State: state}, "restarted or reloaded"
	if hashShown {
		what = "loaded the file " + encryption.ShortHash(r.File.Hash)
	}
	return o.someServers(loaded, "has", "have") + " " + what + o.reloadHint()
}

// Shown reports whether hashes alone show that every server has the file.
func (r Rollout) Shown(state apiservers.State) bool {
	return state.Gap == "" && FileChange{State: state}.serversWith(r.File) == len(state.Servers)
}

// KeyIDChange is a change of a KMS v2 key, which happens outside the cluster. It is stored.
type KeyIDChange struct {
	// From has the hash of each provider's old key ID. To is that of the new one, if it was named.
	From map[string]string `json:"from,omitempty"`
	To   string            `json:"to,omitempty"`
}

// KeyIDChangeSince takes a key ID for new already if verify has found values under an older one.
func KeyIDChangeSince(state apiservers.State, report Report) KeyIDChange {
	for _, finding := range report.Resources {
		if slices.ContainsFunc(finding.Stored, func(s Stored) bool { return s.Stale && s.Key.IDHash != "" }) {
			return KeyIDChange{}
		}
	}
	return KeyIDChange{From: state.Encryption().KeyIDs}
}

// Pending says why not every server is shown to know a new key ID of one of the providers, or returns "".
func (c KeyIDChange) Pending(state apiservers.State, providers []encryption.Key) string {
	knowing := countFunc(state.Servers, func(s apiservers.Server) bool {
		return slices.ContainsFunc(providers, func(provider encryption.Key) bool {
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
		return slices.ContainsFunc(providers, func(p encryption.Key) bool { return s.KeyIDs()[p.Name] != state.Servers[0].KeyIDs()[p.Name] })
	}):
		return "the API servers see different KMS key IDs"
	}
	return ""
}

// Retires judges whether a rotation may go on to remove these keys.
func (r Report) Retires(keys []encryption.Key) Judgement {
	var objections []objection
	for _, finding := range r.Resources {
		for _, reason := range finding.Reasons {
			objections = append(objections, objection{finding.Verdict, finding.Resource + ": " + reason})
		}
	}
	// With nothing stored, verify has no key to speak of. The hash then shows which one is written.
	nothingStored := len(r.Resources) > 0 && r.Keys != nil && r.Keys.BySecrets && slices.Equal(r.Reasons, []string{nothingCounted})
	if nothingStored && len(objections) == 0 {
		return judge(true, nil)
	}
	for _, reason := range r.Reasons {
		objections = append(objections, objection{r.Verdict, reason})
	}
	for _, key := range keys {
		if len(objections) == 0 && (r.Keys == nil || !slices.Contains(r.Keys.CanGo, key)) {
			objections = unsafef("%s is still needed", key)
		}
	}
	return judge(r.Verdict == Safe, objections)
}
