package apiservers

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/catalog"
)

// Direction tells reads from writes.
type Direction string

// The values of the transformation_type label.
const (
	Reads  Direction = "from_storage"
	Writes Direction = "to_storage"
)

// Usage counts the values that were read or written under each key, by any client.
// A count may be too high, but never too low.
type Usage map[Key]int

// Usage returns what the server did with a resource's objects since an earlier scrape,
// or since it started if that is the zero value.
func (s Signals) Usage(direction Direction, resource catalog.Resource, since Signals) Usage {
	labels, pooled := Labels(resource), s.Pooled()
	return s.usage(since, func(one series) bool {
		return one.direction == direction && (pooled || one.kmsKey != Key{} || slices.Contains(labels, one.resource))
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
func (s Signals) KeysWritten() []Key {
	return s.usage(Signals{}, func(one series) bool { return one.direction == Writes }).Keys(1)
}

// usage joins the counters that one operation raises: its provider's, and its key's or KMS key ID's.
func (s Signals) usage(since Signals, wanted func(series) bool) Usage {
	usage, kmsProviders, keyIDs := Usage{}, Usage{}, Usage{}
	providers, names := map[string]int{}, map[string]int{}
	for one, total := range s.operations {
		rise := total - since.operations[one]
		if rise <= 0 || !wanted(one) {
			continue
		}
		provider, isProvider := strings.CutPrefix(one.prefix, EncryptedPrefix)
		name, isName := strings.CutSuffix(one.prefix, ":")
		switch parts := strings.Split(provider, ":"); {
		case one.failed:
			if isName && !isProvider && one.direction == Reads {
				// Another key of the same name may have decrypted the value afterwards.
				usage[Key{Provider: "undecryptable by " + name}] += rise
			}
		case one.kmsKey != Key{}:
			keyIDs[one.kmsKey] += rise
		case isProvider && parts[0] == KMS && len(parts) > 2:
			kmsProviders[Key{Provider: KMS, Name: parts[2]}] += rise
		case isProvider:
			providers[parts[0]] += rise
		case isName:
			names[name] += rise
		default:
			usage[Plaintext()] += rise
		}
	}
	usage.addLocalKeys(providers, names)
	usage.addKMSKeys(kmsProviders, keyIDs)
	return usage
}

func (u Usage) addLocalKeys(providers, names map[string]int) {
	for name, count := range names {
		if len(providers) > 1 && len(names) > 1 {
			u[Key{Name: name}] = count // The counters do not say which provider goes with which name.
			continue
		}
		for provider, limit := range providers {
			u[Key{Provider: provider, Name: name}] = min(count, limit)
		}
	}
}

// addKMSKeys bounds the key ID counters, which add all resources together, by their provider's.
func (u Usage) addKMSKeys(providers, keyIDs Usage) {
	for provider, limit := range providers {
		found := false
		for key, count := range keyIDs {
			if key.Name == provider.Name {
				u[key], found = min(count, limit), true
			}
		}
		if !found {
			u[provider] = limit // KMS v1 has no key IDs.
		}
	}
}

// Keys returns the keys that were used at least so many times, sorted.
func (u Usage) Keys(atLeast int) []Key {
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(u)), func(key Key) bool { return u[key] < atLeast })
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Compare(a.String(), b.String()) })
	return keys
}

// Total counts the operations under all keys.
func (u Usage) Total() int {
	total, _ := u.Split(Key{})
	return total
}

// Split returns at most how many operations were under the wanted key, and at most how many under others.
func (u Usage) Split(want Key) (under, outside int) {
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
