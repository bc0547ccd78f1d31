package assurance

import (
	"fmt"
	"maps"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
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
				byKey[key], uses = use, append(uses, use)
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
	k := &Keys{BySecrets: in.secretsAreShown()}
	keep := func(key keyconfig.Key, format string, args ...any) {
		if !slices.ContainsFunc(k.MustStay, func(kept KeptKey) bool { return key.MayBe(kept.Key) }) {
			k.MustStay = append(k.MustStay, KeptKey{key, fmt.Sprintf(format, args...)})
		}
	}
	var uses []*keyUse
	if in.WholeFile {
		uses = keyUses(in.File)
	}
	for _, use := range uses {
		if len(use.writes) > 0 {
			keep(use.Key, "it writes %s", list(use.writes))
		}
	}
	stored := map[keyconfig.Key]int{}
	for _, c := range in.Resources {
		if key, _ := c.key(); !in.WholeFile {
			keep(key, "it is the new key")
		}
		for form, objects := range c.Count.Forms {
			if !in.LeftOut(c.Subject) || form.Key != keyconfig.Plaintext() {
				stored[form.Key] += objects
			}
		}
	}
	for _, g := range in.Elsewhere {
		if g.Form.Proof != etcd.Unrecognised {
			stored[g.Form.Key] += len(g.Keys)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(stored), keyconfig.Compare) {
		keep(key, "values are stored under it: %d", stored[key])
	}
	for _, use := range uses {
		switch kept := slices.ContainsFunc(k.MustStay, func(kept KeptKey) bool { return kept.MayBe(use.Key) }); {
		case kept:
		case accountedFor:
			k.CanGo = append(k.CanGo, use.Key)
		default:
			keep(use.Key, "it is not shown to be unused")
		}
	}
	return k
}

// secretsAreShown holds if every server has loaded the very file, or its secrets decrypt all that is stored.
func (in Inventory) secretsAreShown() bool {
	if in.File == nil || len(in.Resources) == 0 {
		return false
	}
	loaded := !slices.ContainsFunc(in.After.Servers, func(s apiservers.Server) bool { return s.ConfigHash != in.File.Hash })
	return loaded || in.FromEtcd && !slices.ContainsFunc(in.Resources, func(c Counted) bool { return c.Err != nil || !c.Decrypted() })
}
