package assurance

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/encryption"
)

// Disagreement says why a write could still be stored in an old form, such as
// "1 of 2 API servers writes k2". A migration begins only when it is empty.
func (o Observation) Disagreement() string {
	return cmp.Or(o.versionsDiffer(), o.expectedKeyNotWritten(), o.expectedConfigNotLoaded(), o.writeKeysDiffer())
}

// MayTrustStoredKey reports whether an object that is stored under the write key's name needs no write.
// A name alone is not enough, since an old provider may have a key of the same name.
func (o Observation) MayTrustStoredKey() bool { return o.WriteKey().Provider != "" }

func (o Observation) versionsDiffer() string {
	want, servers := o.versionHash(), len(o.VersionHashes)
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
	writing := countFunc(o.WriteKeys, func(keys []encryption.Key) bool {
		return slices.ContainsFunc(keys, func(key encryption.Key) bool { return key.MayBe(o.Expect.Key()) })
	})
	if !o.Expect.HasKey() || writing == len(o.WriteKeys) {
		return ""
	}
	return fmt.Sprintf("%s %s (seen: %s)%s", o.someServers(writing, "writes", "write"), o.Expect, keyList(slices.Concat(o.WriteKeys...)), o.reloadHint())
}

// A file that differs only in layout has another hash, so an expected key outweighs it.
func (o Observation) expectedConfigNotLoaded() string {
	hash, servers := o.Expect.Hash(), len(o.State.Servers)
	if hash == "" || o.Expect.HasKey() || o.serversWithConfig("") == servers || o.serversWithConfig(hash) == servers {
		return ""
	}
	return fmt.Sprintf("%s loaded the encryption configuration %s%s",
		o.someServers(o.serversWithConfig(hash), "has", "have"), encryption.ShortHash(hash), o.reloadHint())
}

func (o Observation) writeKeysDiffer() string {
	certain := slices.Concat(slices.DeleteFunc(slices.Clone(o.WriteKeys), func(keys []encryption.Key) bool { return len(keys) != 1 || keys[0].Provider == "" })...)
	if len(slices.Compact(slices.Clone(certain))) <= 1 {
		return ""
	}
	return fmt.Sprintf("the API servers write %s under different keys: %s%s", o.Resource, keyList(certain), o.reloadHint())
}

func (o Observation) serversWithConfig(hash string) int {
	return countFunc(o.State.Servers, func(s apiservers.Server) bool { return s.ConfigHash == hash })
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

func keyList(keys []encryption.Key) string {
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
