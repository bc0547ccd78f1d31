package trigger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
)

// encryption is what the API servers reveal of the keys that they write.
type encryption struct {
	ConfigHash string `json:"configHash,omitempty"`
	// KMSKeyIDs has the hash of each KMS v2 provider's key ID.
	KMSKeyIDs map[string]string `json:"kmsKeyIDs,omitempty"`
	// Signs stand in for the config hash before Kubernetes 1.34: the keys that
	// all servers have written, and each server's latest reload.
	Signs []string `json:"signs,omitempty"`
	// Disagreed means that the servers have differed since they last agreed.
	Disagreed bool `json:"disagreed,omitempty"`
}

func encryptionIn(servers apiservers.State) *encryption {
	state := servers.Encryption()
	seen := &encryption{ConfigHash: state.ConfigHash, KMSKeyIDs: state.KeyIDs, Disagreed: !state.Agreed}
	if state.Agreed && state.ConfigHash == "" {
		seen.Signs = signsOf(servers.Servers)
	}
	return seen
}

func signsOf(servers []apiservers.Server) []string {
	var signs []string
	writers := 0 // How many servers have written under any key.
	writersOf := map[string]int{}
	for _, server := range servers {
		if server.Reloads > 0 {
			signs = append(signs, fmt.Sprintf("reload %d of the server started at %.0f", server.Reloads, server.Started))
		}
		keys := map[string]bool{}
		for _, key := range server.KeysWritten() {
			key.IDHash = ""
			keys[key.String()] = true
		}
		if len(keys) > 0 {
			writers++
		}
		for key := range keys {
			writersOf[key]++
		}
	}
	for key, count := range writersOf {
		if count == writers {
			signs = append(signs, "key "+key)
		}
	}
	slices.Sort(signs)
	return signs
}

// after returns what to record now that e was seen, and whether objects may be under an old key.
// A restart empties a server's metrics, so only what is new counts, not what is missing.
func (e encryption) after(last *encryption) (next encryption, changed bool) {
	if e.Disagreed {
		// Meanwhile objects get either key, so even a return to the last state is a change.
		next = *cmp.Or(last, &e)
		next.Disagreed = true
		return next, false
	}
	if last == nil {
		return e, false
	}
	newSign := slices.ContainsFunc(e.Signs, func(sign string) bool { return !slices.Contains(last.Signs, sign) })
	newKeyID := slices.ContainsFunc(slices.Collect(maps.Keys(e.KMSKeyIDs)), func(provider string) bool {
		return e.KMSKeyIDs[provider] != last.KMSKeyIDs[provider]
	})
	newFile := e.ConfigHash != last.ConfigHash
	if last.Disagreed || newFile || newSign || newKeyID {
		return e, true
	}
	return *last, false
}
