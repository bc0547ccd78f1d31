package assurance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Disagreement says why a write could still be stored in an old form, such as
// "1 of 2 API servers writes k2". A migration begins only when it is empty.
func (o Observation) Disagreement() string {
	return cmp.Or(
		o.versionsDiffer(),
		o.ConfigMismatch(),
		o.expectedKeyNotWritten(),
		o.expectedConfigNotLoaded(),
		o.writeKeysDiffer(),
		o.keyIDNotInUse(),
	)
}

// WaitsForOneFile reports whether the Disagreement is that the servers have loaded different files.
func (o Observation) WaitsForOneFile() bool {
	return o.versionsDiffer() == "" && o.ConfigMismatch() != ""
}

// MayProbe reports whether a write can be risked to find out each server's write key.
func (o Observation) MayProbe() bool { return o.versionsDiffer() == "" && o.ConfigMismatch() == "" }

// ConfigMismatch says why one server may be unable to read what another writes. Where
// their files differ, reads alone must show that all write one key and can read it.
func (o Observation) ConfigMismatch() string {
	key := o.ShownWriteKey()
	allRead := o.Reads.Failure == "" && o.Reads.Objects > 0
	shownByReads := allRead && (key == keyconfig.Plaintext() || o.Reads.UnderWriteKey)
	if !o.State.ConfigsDiffer() || o.AllowConfigMismatch || o.Reads.NoObjects || shownByReads {
		return ""
	}
	hashes := sets.New[string]()
	for _, server := range o.State.Servers {
		hashes.Insert(cmp.Or(keyconfig.ShortHash(server.ConfigHash), "none shown"))
	}
	text := fmt.Sprintf("the API servers have loaded different encryption configurations (%s), so they may write %s under different keys",
		strings.Join(sets.List(hashes), ", "), o.Resource)
	if o.Expect.HasKey() {
		writing := countFunc(o.State.Servers, func(s apiservers.Server) bool { return o.shownWriteKey(s).MayBe(o.Expect.Key()) })
		text = fmt.Sprintf("%s %s, as far as reads show; %s", o.someServers(writing, "writes", "write"), o.Expect, text)
	}
	for _, server := range o.State.Servers {
		if LacksEncryptionFlag(server) {
			text += fmt.Sprintf(" (%s runs without %s)", server.Name(), keyconfig.ServerFlag)
		}
	}
	if o.Reads.Failure != "" {
		return fmt.Sprintf("%s, and %s. Nothing is written until they have one file%s", text, o.Reads.Failure, o.reloadHint())
	}
	return text + ". Nothing is written until they have one file. " +
		"If the files differ on purpose, set spec.encryption.allowConfigMismatch" + o.reloadHint()
}

// ShownWriteKey returns the key that every server is seen to write, with no write of ours, or zero.
func (o Observation) ShownWriteKey() keyconfig.Key {
	key := o.shownWriteKey(o.State.Servers[0])
	if slices.ContainsFunc(o.State.Servers, func(s apiservers.Server) bool { return o.shownWriteKey(s) != key }) {
		return keyconfig.Key{}
	}
	return key
}

func (o Observation) shownWriteKey(server apiservers.Server) keyconfig.Key {
	written := withoutIDs(server.Usage(apiservers.Writes, o.Resource, apiservers.Metrics{}).Keys(1))
	switch {
	case o.Expect.HasKey() && hasLoaded(server, o.Expect):
		return withoutID(o.Expect.Key())
	case o.Reads.Objects > 0 && leavesUncovered(server, o.Subject):
		return keyconfig.Plaintext()
	case len(written) == 1 && server.Reloads == 0 && !server.SharedCounters():
		return written[0]
	}
	return keyconfig.Key{}
}

// leavesUncovered reports whether a server that has read a resource's objects has no rule for them.
func leavesUncovered(server apiservers.Server, s Subject) bool {
	if server.CountersMissing() || server.SharedCounters() {
		return false
	}
	reads := server.Usage(apiservers.Reads, s.Resource, apiservers.Metrics{})
	writes := server.Usage(apiservers.Writes, s.Resource, apiservers.Metrics{})
	return len(reads)+len(writes) == 0
}

// withoutIDs strips the KMS key IDs from sorted keys, in place. An ID changes without a reload, so an old write's says nothing.
func withoutIDs(keys []keyconfig.Key) []keyconfig.Key {
	for i := range keys {
		keys[i].IDHash = ""
	}
	return slices.Compact(keys)
}

// MayTrustStoredKey reports whether an object that is stored under the write key's name may need no write.
// An old provider can have a key of the same name, and one provider can have two secrets for it.
func (o Observation) MayTrustStoredKey() bool {
	key := o.WriteKey()
	mayHaveTwoSecrets := key.Local() && slices.ContainsFunc(o.State.Servers, func(server apiservers.Server) bool {
		return server.FailedReads(key.Name) > 0
	})
	return key.Provider != "" && !mayHaveTwoSecrets
}

func (o Observation) versionsDiffer() string {
	want := o.versionHash()
	servers := len(o.VersionHashes)
	serving := countFunc(o.VersionHashes, func(hash string) bool { return hash != NotServed })
	// A storage version that is not served has no hash.
	hidden := !slices.ContainsFunc(o.VersionHashes, func(hash string) bool { return hash != "" })
	agreeing := countFunc(o.VersionHashes, func(hash string) bool { return hash == want })
	switch {
	case serving == 0 || hidden || agreeing == servers:
		return "" // A resource that has vanished is for the engine to report.
	case serving < servers:
		return fmt.Sprintf("%s %s in version %s", o.someServers(serving, "serves", "serve"), o.Resource, o.Resource.GVR.Version)
	case o.StorageVersion != "":
		return fmt.Sprintf("%s %s as %s", o.someServers(agreeing, "stores", "store"), o.Resource, o.StorageVersion)
	}
	return fmt.Sprintf("the API servers store %s in different versions, as they do during an upgrade", o.Resource)
}

func (o Observation) expectedKeyNotWritten() string {
	writing := countFunc(o.WriteKeys, func(keys []keyconfig.Key) bool {
		return slices.ContainsFunc(keys, func(key keyconfig.Key) bool { return key.MayBe(o.Expect.Key()) })
	})
	if !o.Expect.HasKey() || writing == len(o.WriteKeys) {
		return ""
	}
	seen := keyList(slices.Concat(o.WriteKeys...))
	return fmt.Sprintf("%s %s (seen: %s)%s", o.someServers(writing, "writes", "write"), o.Expect, seen, o.reloadHint())
}

// A file that differs only in layout has another hash, so an expected key outweighs it.
func (o Observation) expectedConfigNotLoaded() string {
	hash := o.Expect.Hash()
	if hash == "" || o.Expect.HasKey() {
		return ""
	}
	loaded := serversWithHash(o.State, hash)
	noneShowsAHash := serversWithHash(o.State, "") == len(o.State.Servers)
	if noneShowsAHash || loaded == len(o.State.Servers) {
		return ""
	}
	return fmt.Sprintf("%s loaded the encryption configuration %s%s",
		o.someServers(loaded, "has", "have"), keyconfig.ShortHash(hash), o.reloadHint())
}

func (o Observation) writeKeysDiffer() string {
	var certain []keyconfig.Key
	for _, keys := range o.WriteKeys {
		if len(keys) == 1 && keys[0].Provider != "" {
			certain = append(certain, keys[0])
		}
	}
	if len(slices.Compact(slices.Clone(certain))) <= 1 {
		return ""
	}
	return fmt.Sprintf("the API servers write %s under different keys: %s%s", o.Resource, keyList(certain), o.reloadHint())
}

// A server learns of a new KMS key ID before it writes with it.
func (o Observation) keyIDNotInUse() string {
	for i, keys := range o.WriteKeys {
		server := o.State.Servers[i]
		behind := func(key keyconfig.Key) bool {
			return key.IDHash != "" && key.IDHash != cmp.Or(server.KeyIDs()[key.Name], key.IDHash)
		}
		if o.Expect.KMSKeyID == "" && len(keys) > 0 && countFunc(keys, behind) == len(keys) {
			return fmt.Sprintf("the KMS plugin %s has a new key ID, which %s does not write with yet", keys[0].Name, server.Name())
		}
	}
	return ""
}

// serversWithHash is for an expectation, which has a hash and no file.
func serversWithHash(state apiservers.State, hash string) int {
	return countFunc(state.Servers, func(server apiservers.Server) bool { return server.ConfigHash == hash })
}

func (o Observation) reloadHint() string {
	if slices.ContainsFunc(o.State.Servers, func(s apiservers.Server) bool { return s.FailedReloads > 0 }) {
		return "; a server has failed to load an encryption configuration, and its log says why"
	}
	return ""
}

func (o Observation) someServers(n int, singular, plural string) string {
	if n == 1 {
		plural = singular
	}
	return fmt.Sprintf("%d of %d API servers %s", n, len(o.State.Servers), plural)
}

func keyList(keys []keyconfig.Key) string {
	var names []string
	for _, key := range keys {
		names = append(names, key.String())
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}

func countFunc[T any](items []T, match func(T) bool) (n int) {
	for _, item := range items {
		if match(item) {
			n++
		}
	}
	return n
}
