package apiservers

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Direction tells reads from writes.
type Direction string

// The values of the transformation_type label.
const (
	Reads  Direction = "from_storage"
	Writes Direction = "to_storage"
)

// undecryptableBy begins the provider that a failed read counts under. The name of the key follows.
const undecryptableBy = "undecryptable by "

// Usage counts the values that were read or written under each key, by any client.
// A count may be too high, but never too low.
type Usage map[keyconfig.Key]int

// Usage returns what the server did with a resource's objects since an earlier scrape,
// or since it started if that is the zero value.
func (m Metrics) Usage(direction Direction, resource catalog.Resource, since Metrics) Usage {
	labels := Labels(resource)
	shared := m.SharedCounters()
	return m.usage(since, func(one Series) bool {
		// The counters of KMS key IDs never name a resource.
		mayBeOfResource := shared || one.KMSKey != keyconfig.Key{} || slices.Contains(labels, one.Resource)
		return one.Direction == direction && mayBeOfResource
	})
}

// Labels returns the names under which a resource's objects can appear in metrics.
func Labels(resource catalog.Resource) []string {
	labels := []string{resource.String(), catalog.Store(resource.GVR.GroupResource()).String()}
	for _, alias := range resource.Aliases {
		labels = append(labels, alias.GroupResource().String())
	}
	return labels
}

// KeysWritten returns the keys that the server has written since it started, for any resource.
func (m Metrics) KeysWritten() []keyconfig.Key {
	return m.KeysWrittenSince(Metrics{})
}

// KeysWrittenSince is KeysWritten for the time since an earlier scrape of the same process.
func (m Metrics) KeysWrittenSince(earlier Metrics) []keyconfig.Key {
	return m.usage(earlier, func(one Series) bool { return one.Direction == Writes }).Keys(1)
}

// FailedToDecrypt reports whether the server has met a value that it could not decrypt since it started.
func (m Metrics) FailedToDecrypt() bool {
	for one, total := range m.Operations {
		if one.Failed && one.Direction == Reads && total > 0 {
			return true
		}
	}
	return false
}

// FailedReads counts the values that a key of this name could not decrypt, in any resource.
// Where a server reads such a value all the same, it has a second secret under the name.
func (m Metrics) FailedReads(name string) (n int) {
	for one, total := range m.Operations {
		if one.Failed && one.Direction == Reads && one.Prefix == name+":" {
			n += total
		}
	}
	return n
}

// usage joins the counters that one operation raises: its provider's, and its key's or KMS key ID's.
func (m Metrics) usage(since Metrics, wanted func(Series) bool) Usage {
	usage := Usage{}
	kmsProviders := Usage{}
	keyIDs := Usage{}
	providers := map[string]int{}
	names := map[string]int{}
	for one, total := range m.Operations {
		rise := total - since.Operations[one]
		if rise <= 0 || !wanted(one) {
			continue
		}
		provider, isProvider := strings.CutPrefix(one.Prefix, keyconfig.Prefix)
		name, isName := strings.CutSuffix(one.Prefix, ":")
		switch parts := strings.Split(provider, ":"); {
		case one.Failed:
			if isName && !isProvider && one.Direction == Reads {
				// Another key of the same name may have decrypted the value afterwards.
				usage[keyconfig.Key{Provider: undecryptableBy + name}] += rise
			}
		case one.KMSKey != keyconfig.Key{}:
			keyIDs[one.KMSKey] += rise
		case isProvider && parts[0] == keyconfig.KMS && len(parts) > 3:
			kmsProviders[keyconfig.Key{Provider: keyconfig.KMS, Name: strings.Join(parts[2:len(parts)-1], ":")}] += rise
		case isProvider:
			providers[parts[0]] += rise
		case isName:
			names[name] += rise
		default:
			usage[keyconfig.Plaintext()] += rise
		}
	}
	usage.addLocalKeys(providers, names)
	usage.addKMSKeys(kmsProviders, keyIDs)
	return usage
}

func (u Usage) addLocalKeys(providers, names map[string]int) {
	for name, count := range names {
		if len(providers) > 1 && len(names) > 1 {
			u[keyconfig.Key{Name: name}] = count // The counters do not say which provider goes with which name.
			continue
		}
		for provider, limit := range providers {
			u[keyconfig.Key{Provider: provider, Name: name}] = min(count, limit)
		}
	}
}

// addKMSKeys bounds the key ID counters, which add all resources together, by their provider's.
func (u Usage) addKMSKeys(providers, keyIDs Usage) {
	for provider, limit := range providers {
		found := false
		for key, count := range keyIDs {
			if key.Name == provider.Name {
				u[key] = min(count, limit)
				found = true
			}
		}
		if !found {
			u[provider] = limit // KMS v1 has no key IDs.
		}
	}
}

// Keys returns the keys that were used at least so many times, sorted.
func (u Usage) Keys(atLeast int) []keyconfig.Key {
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(u)), func(key keyconfig.Key) bool { return u[key] < atLeast })
	slices.SortFunc(keys, func(a, b keyconfig.Key) int { return cmp.Compare(a.String(), b.String()) })
	return keys
}

// Total counts the operations under all keys.
func (u Usage) Total() int {
	total, _ := u.Split(keyconfig.Key{})
	return total
}

// Failed counts the reads in which a key of the right name could not decrypt the value.
func (u Usage) Failed() (n int) {
	for key, count := range u {
		if strings.HasPrefix(key.Provider, undecryptableBy) {
			n += count
		}
	}
	return n
}

// Split returns at most how many operations were under the wanted key, and at most how many under others.
func (u Usage) Split(want keyconfig.Key) (under, outside int) {
	for key, count := range u {
		if key.MayBe(want) {
			under += count
		}
		if !key.Is(want) {
			outside += count
		}
	}
	return under, outside
}

// Add adds another usage to this one.
func (u Usage) Add(other Usage) {
	for key, count := range other {
		u[key] += count
	}
}
