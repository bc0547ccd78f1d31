package keyfile

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Need is a key that some values of a resource are stored under.
type Need struct {
	Resource schema.GroupResource
	// Key has the name that the values give, which the secret may no longer have in any file.
	Key        keyconfig.Key
	SecretHash string
	// First asks for the secret to be tried before the others of its name.
	First bool
}

// Merge returns the first file, with the needed keys from any of the files added for reading. Where the write
// key's name then stands for two secrets, a new key called newName writes: only that lets a migration part them.
func Merge(texts [][]byte, needs []Need, newName string) ([]byte, error) {
	base, err := loadableSource(texts[0])
	if err != nil {
		return nil, err
	}
	var spares []source
	for _, text := range texts {
		spare, err := newSource(text)
		if err != nil {
			return nil, err
		}
		spares = append(spares, spare)
	}
	entries := slices.Clone(base.Entries)
	keys := map[schema.GroupResource][]provider{}
	for _, entry := range entries {
		keys[entry] = base.readers(entry)
	}
	for _, need := range needs {
		key, found := need.among(spares)
		if !found {
			return nil, fmt.Errorf("no file has the secret of %s", need.Key)
		}
		entry := base.EntryOf(need.Resource)
		if entry.Empty() {
			entry = need.Resource
		}
		if keys[entry] == nil {
			entries = append(entries, entry)
			keys[entry] = base.readers(entry)
		}
		keys[entry] = with(keys[entry], key, need.First)
	}
	fresh := newSecret()
	for entry, list := range keys {
		if slices.ContainsFunc(list, func(key provider) bool { return key.Key == list[0].Key && !key.same(list[0]) }) {
			writer := provider{Key: keyconfig.Key{Provider: list[0].Provider, Name: newName}, secret: fresh}
			keys[entry] = append([]provider{writer}, list...)
		}
	}
	return compose("Merged by kubectl svm inspect.", entries, func(entry schema.GroupResource) []provider { return keys[entry] })
}

func (n Need) among(files []source) (_ provider, found bool) {
	if n.Key == keyconfig.Plaintext() {
		return provider{Key: n.Key}, true
	}
	for _, file := range files {
		for _, key := range file.all() {
			sameSecret := key.secretHash != "" && key.secretHash == n.SecretHash
			samePlugin := key.isKMS() && key.Name == n.Key.Name
			if key.Provider == n.Key.Provider && (sameSecret || samePlugin) {
				key.Name = n.Key.Name
				return key, true
			}
		}
	}
	return provider{}, false
}

// with adds a key last or, if it is to come first, before the others of its name.
func with(keys []provider, key provider, first bool) []provider {
	at := slices.IndexFunc(keys, func(other provider) bool { return other.Key == key.Key })
	if !first || at < 0 {
		return union(keys, []provider{key})
	}
	return union(keys[:at], []provider{key}, keys[at:])
}
