package config

import (
	"crypto/aes"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Loss says why one file does not read what another one reads under a key. It is empty if it does.
type Loss string

// The losses. All but OtherPlugin are certain.
const (
	NoRule      Loss = "has no rule for them"
	NoKey       Loss = "lacks that key"
	OtherSecret Loss = "has another secret under that name"
	Shadowed    Loss = "tries another aescbc secret first, which turns one in 256 values into garbage"
	OtherPlugin Loss = "names another KMS endpoint, which may not hold the same key"
)

// LostKey is a key that one file reads a resource with, and another does not.
type LostKey struct {
	Key
	Loss Loss
}

// readers is RuleKeys, with identity for a resource that no rule covers.
func (c *Config) readers(resource schema.GroupResource) []*RuleKey {
	if keys := c.RuleKeys(resource); len(keys) > 0 {
		return keys
	}
	return []*RuleKey{{Key: Plaintext()}}
}

// Readers is Keys, with identity for a resource that no rule covers.
func (c *Config) Readers(resource schema.GroupResource) (keys []Key) {
	for _, key := range c.readers(resource) {
		keys = append(keys, key.Key)
	}
	return keys
}

// Loses returns the keys under which other reads a resource, and c does not. Neither may have blanked secrets.
func (c *Config) Loses(other *Config, resource schema.GroupResource) (lost []LostKey) {
	theirs := other.readers(resource)
	for i, key := range theirs {
		if loss := c.loss(resource, key, theirs[:i]); loss != "" {
			lost = append(lost, LostKey{Key: key.Key, Loss: loss})
		}
	}
	return lost
}

// LosesWritesOf says why c cannot read a resource as writer writes it.
func (c *Config) LosesWritesOf(writer *Config, resource schema.GroupResource) Loss {
	return c.loss(resource, writer.readers(resource)[0], nil)
}

// loss says why c does not read a resource under a key of another file. triedBefore are the keys that the other
// file tries first: if one of those shadows the wanted key, it did so already, and that is no loss.
func (c *Config) loss(resource schema.GroupResource, wanted *RuleKey, triedBefore []*RuleKey) Loss {
	ours := c.readers(resource)
	at := slices.IndexFunc(ours, wanted.Same)
	newlyShadows := func(key *RuleKey) bool { return key.shadows(wanted) && !slices.ContainsFunc(triedBefore, key.Same) }
	hasItsName := func(key *RuleKey) bool { return key.prefix == wanted.prefix }
	switch {
	case at >= 0 && slices.ContainsFunc(ours[:at], newlyShadows):
		return Shadowed
	case at >= 0:
		return ""
	case !c.Covers(resource):
		return NoRule
	case !slices.ContainsFunc(ours, hasItsName):
		return NoKey
	case wanted.Plugin != nil:
		return OtherPlugin
	}
	return OtherSecret
}

// shadows reports whether k, tried first, takes the values of a later key for its own.
// Only aescbc can, since it does not authenticate: whole blocks after its prefix are all that it asks for.
func (k *RuleKey) shadows(later *RuleKey) bool {
	rest, matches := strings.CutPrefix(later.prefix, k.prefix)
	return k.Provider == AESCBC && matches && len(rest)%aes.BlockSize == 0
}

// Same reports whether two keys of Configs have the same provider and name, and the same secret or KMS endpoint.
func (k *RuleKey) Same(other *RuleKey) bool {
	if k.prefix != other.prefix || k.SecretHash != other.SecretHash {
		return false
	}
	return k.Plugin == nil || k.Plugin.Endpoint == other.Plugin.Endpoint
}

// HasTwoSecrets reports whether a key's name stands for more than one secret in a resource's rule.
func (c *Config) HasTwoSecrets(resource schema.GroupResource, key Key) bool {
	var named []*RuleKey
	for _, candidate := range c.readers(resource) {
		if key.Is(candidate.Key) {
			named = append(named, candidate)
		}
	}
	return slices.ContainsFunc(named, func(other *RuleKey) bool { return !other.Same(named[0]) })
}

// KeysNotIn returns the keys whose names another file lacks.
func (c *Config) KeysNotIn(other *Config) []Key {
	theirs := other.AllKeys()
	return slices.DeleteFunc(c.AllKeys(), func(key Key) bool { return slices.Contains(theirs, key) })
}

// JointEntries returns the entries of two files, each once. Every resource that either
// covers has the keys of one of them in both files. other may be nil.
func (c *Config) JointEntries(other *Config) []schema.GroupResource {
	if other == nil {
		return slices.Clone(c.Entries)
	}
	onlyTheirs := slices.DeleteFunc(slices.Clone(other.Entries), c.names)
	return slices.Concat(c.Entries, onlyTheirs)
}
