package assurance

import (
	"fmt"
	"maps"
	"slices"

	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Keys says which keys a verdict lets go.
type Keys struct {
	// CanGo is filled only for a whole file, since nothing else shows every use of a key.
	CanGo    []keyconfig.Key
	MustStay []KeptKey
	// BySecrets means that the file's secrets are shown to be the ones in use. Otherwise the verdict is about names.
	BySecrets bool
}

// KeptKey is a key that must stay, and why.
type KeptKey struct {
	keyconfig.Key
	Reason string
	// Writes means that it is a write key, which nobody means to remove.
	Writes bool
}

// keyUse names the entries of a file that a key is in.
type keyUse struct {
	keyconfig.Key
	writes, onlyReads []string
}

func keyUses(file *keyconfig.Config) (uses []*keyUse) {
	byKey := map[keyconfig.Key]*keyUse{}
	for _, entry := range file.Entries {
		keys, name := file.Keys(entry), keyconfig.EntryName(entry)
		for i, key := range keys {
			use := byKey[key]
			if use == nil {
				use = &keyUse{Key: key}
				byKey[key] = use
				uses = append(uses, use)
			}
			if i == 0 {
				use.writes = append(use.writes, name)
			} else if key != keys[0] && !slices.Contains(use.onlyReads, name) {
				use.onlyReads = append(use.onlyReads, name)
			}
		}
	}
	return uses
}

// keys lets a key go only if all is accounted for, no rule writes with it, and nothing is stored under it.
func (in Inventory) keys(accountedFor bool) *Keys {
	if !in.AboutKeys() {
		return nil
	}
	keys := &Keys{BySecrets: in.secretsAreShown()}
	var uses []*keyUse
	if in.WholeFile {
		uses = keyUses(in.File)
	} else {
		for _, resource := range in.Resources {
			key, _ := resource.key()
			keys.keep(KeptKey{Key: key, Reason: "it is the new key", Writes: true})
		}
	}
	for _, use := range uses {
		if len(use.writes) > 0 {
			keys.keep(KeptKey{Key: use.Key, Reason: "it writes " + list(use.writes), Writes: true})
		}
	}
	stored := in.valuesByKey()
	for _, key := range slices.SortedFunc(maps.Keys(stored), keyconfig.Compare) {
		keys.keep(KeptKey{Key: key, Reason: fmt.Sprintf("values are stored under it: %d", stored[key])})
	}
	for _, use := range uses {
		kept := slices.ContainsFunc(keys.MustStay, func(kept KeptKey) bool { return kept.MayBe(use.Key) })
		switch {
		case kept:
		case accountedFor:
			keys.CanGo = append(keys.CanGo, use.Key)
		default:
			keys.keep(KeptKey{Key: use.Key, Reason: "some values may still need it"})
		}
	}
	return keys
}

// keep gives each key its first reason only.
func (k *Keys) keep(key KeptKey) {
	if !slices.ContainsFunc(k.MustStay, func(kept KeptKey) bool { return key.MayBe(kept.Key) }) {
		k.MustStay = append(k.MustStay, key)
	}
}

// valuesByKey counts the values that need each key. Plaintext outside every rule needs no identity provider.
func (in Inventory) valuesByKey() map[keyconfig.Key]int {
	stored := map[keyconfig.Key]int{}
	for _, resource := range in.Resources {
		for form, objects := range resource.Count.Forms {
			if !in.LeftOut(resource.Subject) || form.Key != keyconfig.Plaintext() {
				stored[form.Key] += objects
			}
		}
	}
	for _, group := range in.Elsewhere {
		if group.Form.Proof != etcd.Unrecognised {
			stored[group.Form.Key] += len(group.Keys)
		}
	}
	return stored
}

// secretsAreShown holds if every server has loaded the very file, or its secrets decrypt all that is stored.
func (in Inventory) secretsAreShown() bool {
	if in.File == nil || len(in.Resources) == 0 {
		return false
	}
	allDecrypted := in.FromEtcd && !slices.ContainsFunc(in.Resources, func(c Counted) bool { return c.Err != nil || !c.Decrypted() })
	return AllHaveLoaded(in.After, in.File) || allDecrypted
}
