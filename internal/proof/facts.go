package proof

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/census"
)

// facts is what was gathered about one resource. The methods on it decide, without I/O.
type facts struct {
	Subject
	survey *apiservers.Survey
	// versions has each server's storageVersionHash, or notServed.
	versions []string
	// writeKeys has, for each server, the keys that it may be writing. It is nil if they were not probed, and unprobed says why.
	writeKeys [][]apiservers.Key
	unprobed  string
}

const notServed = "not served"

func (f *facts) target() Target {
	t := Target{Waiting: f.versionDispute(), writeKey: f.writeKey(), versionHash: f.versionHash()}
	if t.Waiting == "" {
		t.Waiting = f.keyDispute()
	}
	t.Mark = newMark(f.survey, t).String()
	store := catalog.Store(f.Resource.GVR.GroupResource())
	t.Encrypted = t.writeKey != apiservers.Key{} && t.writeKey != apiservers.Plaintext() ||
		slices.Contains(f.survey.Encryption().Resources, store.String())
	for _, server := range f.survey.Servers {
		t.ObjectBytes = max(t.ObjectBytes, server.ObjectBytes(store))
	}
	return t
}

func (f *facts) versionHash() string {
	if f.StorageVersion != "" {
		return census.VersionHash(f.Resource.GVR.GroupResource().WithVersion(f.StorageVersion).GroupVersion().WithKind(f.Resource.Kind))
	}
	for _, hash := range f.versions {
		if hash != notServed {
			return hash
		}
	}
	return ""
}

func (f *facts) versionDispute() string {
	want := f.versionHash()
	serving := countFunc(f.versions, func(hash string) bool { return hash != notServed })
	// A storage version that is not served has no hash.
	hidden := !slices.ContainsFunc(f.versions, func(hash string) bool { return hash != "" })
	agreeing := countFunc(f.versions, func(hash string) bool { return hash == want })
	switch {
	case serving == 0 || hidden || agreeing == len(f.versions):
		return "" // A resource that has vanished is for the engine to report.
	case serving < len(f.versions):
		return fmt.Sprintf("%s %s in version %s", f.share(serving, "serves", "serve"), f.Resource, f.Resource.GVR.Version)
	case f.StorageVersion != "":
		return fmt.Sprintf("%s %s as %s", f.share(agreeing, "stores", "store"), f.Resource, f.StorageVersion)
	}
	return fmt.Sprintf("the API servers store %s in different versions, as they do during an upgrade", f.Resource)
}

// writeKey returns the key that all servers were seen to write, if there is one.
func (f *facts) writeKey() apiservers.Key {
	all := slices.Concat(f.writeKeys...)
	if len(all) == 0 || len(all) != len(f.writeKeys) || len(slices.Compact(all)) > 1 {
		return apiservers.Key{}
	}
	return all[0]
}

func (f *facts) whyKeyUnknown() string {
	return cmp.Or(f.unprobed, "other clients' traffic hid the write key")
}

func (f *facts) keyDispute() string {
	servers, want := f.survey.Servers, f.Expect.key()
	if f.Expect.hasKey() && f.writeKeys != nil {
		writing := countFunc(f.writeKeys, func(keys []apiservers.Key) bool {
			return slices.ContainsFunc(keys, func(key apiservers.Key) bool { return key.MayBe(want) })
		})
		if writing < len(servers) {
			return fmt.Sprintf("%s %s (seen: %s)%s", f.share(writing, "writes", "write"), f.wanted(), keyList(slices.Concat(f.writeKeys...)), f.reloadHint())
		}
	}
	// A file that differs only in layout has another hash, so a key outweighs it.
	if hash := f.Expect.hash(); hash != "" && !f.Expect.hasKey() && slices.ContainsFunc(servers, showsHash) {
		if loaded := countFunc(servers, func(s apiservers.Server) bool { return s.ConfigHash == hash }); loaded < len(servers) {
			return fmt.Sprintf("%s loaded the encryption configuration %s%s", f.share(loaded, "has", "have"), apiservers.ShortHash(hash), f.reloadHint())
		}
	}
	certain := slices.Concat(slices.DeleteFunc(slices.Clone(f.writeKeys), func(keys []apiservers.Key) bool { return len(keys) != 1 || keys[0].Provider == "" })...)
	if len(slices.Compact(slices.Clone(certain))) > 1 {
		return fmt.Sprintf("the API servers write %s under different keys: %s%s", f.Resource, keyList(certain), f.reloadHint())
	}
	return ""
}

func showsHash(s apiservers.Server) bool { return s.ConfigHash != "" }

// wanted names the expected key as the user did.
func (s Subject) wanted() string {
	if s.Expect.KMSKeyID != "" {
		return "KMS key ID " + s.Expect.KMSKeyID
	}
	return s.Expect.key().String()
}

func (f *facts) reloadHint() string {
	if slices.ContainsFunc(f.survey.Servers, func(s apiservers.Server) bool { return s.FailedReloads > 0 }) {
		return "; a server has failed to load an encryption configuration, and its log says why"
	}
	return ""
}

func (f *facts) share(n int, singular, plural string) string {
	if n == 1 {
		plural = singular
	}
	return fmt.Sprintf("%d of %d API servers %s", n, len(f.survey.Servers), plural)
}

func keyList(keys []apiservers.Key) string {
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
