package assurance

import (
	"encoding/json"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// WriteKeyProof is what a migration found out by writing: which key these processes write a resource with.
// It holds until one of them restarts or loads other keys. It is stored, so its JSON has a version.
type WriteKeyProof struct {
	Format   int         `json:"format"`
	Resource string      `json:"resource"`
	Servers  Fingerprint `json:"servers"`
}

const writeKeyProofFormat = 1

// WriteKeyProof returns the encoded proof, or "" if the write key was not seen.
func (o Observation) WriteKeyProof() string {
	if o.WriteKey().Provider == "" || o.State.NoMetrics {
		return ""
	}
	proof := WriteKeyProof{Format: writeKeyProofFormat, Resource: o.store().String(), Servers: o.Fingerprint()}
	text, _ := json.Marshal(proof) // It has nothing that cannot be encoded.
	return string(text)
}

// ParseWriteKeyProofs leaves out those that it cannot read, which then prove nothing.
func ParseWriteKeyProofs(encoded []string) (proofs []WriteKeyProof) {
	for _, text := range encoded {
		var proof WriteKeyProof
		if json.Unmarshal([]byte(text), &proof) == nil && proof.Format == writeKeyProofFormat {
			proofs = append(proofs, proof)
		}
	}
	return proofs
}

// everyServerWritesTheKey guards the time between the verdict and the change. Verify
// never writes, so it goes by the loaded file, the counters, and migrations' proofs.
func (in Inventory) everyServerWritesTheKey(c Counted) []verdict.Finding {
	if !c.Expect.HasKey() || in.After.NoMetrics {
		return nil
	}
	want, _ := c.key()
	for _, server := range in.After.Servers {
		if other := in.writesAnotherKey(server, c, want); other != "" {
			return unsafef("%s does not write %s, but %s", server.Name(), c.Expect, other)
		}
	}
	shown := in.serversShownToWrite(c, want)
	if c.Count.Objects == 0 {
		// Nothing can show the key of an empty resource, so the others that should have its key stand in.
		for _, other := range in.Resources {
			if key, _ := other.key(); key.Is(want) {
				shown = max(shown, in.serversShownToWrite(other, key))
			}
		}
	}
	emptyAndPlain := c.Count.Objects == 0 && want == keyconfig.Plaintext()
	needsProof := !in.LeftOut(c.Subject) && !emptyAndPlain
	if servers := len(in.After.Servers); needsProof && shown < servers {
		return unknownf("only %d of %d API servers can be shown to write %s since they last loaded their keys. "+
			"Run kubectl svm migrate with the same key, which checks each of them, and then verify again", shown, servers, c.Expect)
	}
	return nil
}

// writesAnotherKey returns the other key that a server is seen to write a resource with, or "".
func (in Inventory) writesAnotherKey(server apiservers.Server, c Counted, want keyconfig.Key) string {
	if want.IDHash != "" && !hasKeyID(server, want.IDHash) {
		return "another KMS key ID"
	}
	if hasLoaded(server, c.Expect) {
		return ""
	}
	keys := in.provedKeys(server, c)
	if !server.SharedCounters() {
		keys = append(keys, in.writtenSinceReload(server, c)...)
	}
	want.IDHash = ""
	return keyList(slices.DeleteFunc(keys, func(key keyconfig.Key) bool { return key.MayBe(want) }))
}

// serversShownToWrite lets servers that have loaded one file vouch for each other.
func (in Inventory) serversShownToWrite(c Counted, want keyconfig.Key) int {
	want.IDHash = ""
	isWanted := func(key keyconfig.Key) bool { return key.MayBe(want) }
	isForeign := func(key keyconfig.Key) bool {
		return !slices.ContainsFunc(in.Resources, func(c Counted) bool { return key.MayBe(withoutID(c.Expect.Key())) })
	}
	shown := func(server apiservers.Server) bool {
		written := in.writtenSinceReload(server, c)
		byProof := slices.ContainsFunc(in.provedKeys(server, c), isWanted)
		// Shared counters do not say which resource another key was for.
		byCounters := slices.ContainsFunc(written, isWanted) && !slices.ContainsFunc(written, isForeign)
		byHavingNoRule := want == keyconfig.Plaintext() && c.Reads.Objects > 0 && leavesUncovered(server, c.Subject)
		return hasLoaded(server, c.Expect) || byProof || byCounters || byHavingNoRule
	}
	return countFunc(in.After.Servers, func(server apiservers.Server) bool {
		return shown(server) || peerVouches(in.After, server, shown)
	})
}

func hasLoaded(server apiservers.Server, expect keyconfig.Expectation) bool {
	return server.ConfigHash != "" && server.ConfigHash == expect.Hash()
}

// writtenSinceReload leaves out what may have been written under an earlier configuration.
func (in Inventory) writtenSinceReload(server apiservers.Server, c Counted) []keyconfig.Key {
	var since apiservers.Metrics
	if server.Reloads > 0 {
		since = in.earlier(server)
	}
	return withoutIDs(server.Usage(apiservers.Writes, c.Resource, since).Keys(1))
}

func (in Inventory) provedKeys(server apiservers.Server, c Counted) (keys []keyconfig.Key) {
	for _, proof := range in.Proofs {
		sameFile := server.ConfigHash == "" || slices.Contains(proof.Servers.Configs, keyconfig.ShortHash(server.ConfigHash))
		if proof.Resource == c.store().String() && proof.Servers.Processes[processID(server)] == server.KeyGeneration() && sameFile {
			keys = append(keys, proof.Servers.Key)
		}
	}
	return withoutIDs(keys)
}
