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

// readers is keysFor, with identity for a resource that no rule covers.
func (c *Config) readers(resource schema.GroupResource) []*configuredKey {
	if keys := slices.Collect(c.keysFor(resource)); len(keys) > 0 {
		return keys
	}
	return []*configuredKey{{Key: Plaintext()}}
}

// Readers is Keys, with identity for a resource that no rule covers.
func (c *Config) Readers(resource schema.GroupResource) []Key {
	if keys := c.Keys(resource); len(keys) > 0 {
		return keys
	}
	return []Key{Plaintext()}
}

// Loses returns the keys under which other reads a resource, and c does not. Neither may have blanked secrets.
func (c *Config) Loses(other *Config, resource schema.GroupResource) (lost []LostKey) {
	theirs := other.readers(resource)
	for i, key := range theirs {
		if loss := c.loss(resource, key, theirs[:i]); loss != "" {
			lost = append(lost, LostKey{key.Key, loss})
		}
	}
	return lost
}

// LosesWritesOf says why c cannot read a resource as writer writes it.
func (c *Config) LosesWritesOf(writer *Config, resource schema.GroupResource) Loss {
	return c.loss(resource, writer.readers(resource)[0], nil)
}

// loss does not count a key that was tried before the wanted one in the other file too.
func (c *Config) loss(resource schema.GroupResource, wanted *configuredKey, triedBefore []*configuredKey) Loss {
	ours := c.readers(resource)
	at := slices.IndexFunc(ours, wanted.same)
	shadows := func(key *configuredKey) bool {
		return key.Provider == AESCBC && strings.HasPrefix(wanted.prefix, key.prefix) &&
			(len(wanted.prefix)-len(key.prefix))%aes.BlockSize == 0 && !slices.ContainsFunc(triedBefore, key.same)
	}
	switch {
	case at >= 0 && slices.ContainsFunc(ours[:at], shadows):
		return Shadowed
	case at >= 0:
		return ""
	case !c.Covers(resource):
		return NoRule
	case !slices.ContainsFunc(ours, func(key *configuredKey) bool { return key.prefix == wanted.prefix }):
		return NoKey
	case wanted.plugin != nil:
		return OtherPlugin
	}
	return OtherSecret
}

func (k *configuredKey) same(other *configuredKey) bool {
	return k.prefix == other.prefix && k.secret == other.secret && (k.plugin == nil || k.plugin.Endpoint == other.plugin.Endpoint)
}

// HasTwoSecrets reports whether a key's name stands for more than one secret in a resource's rule.
func (c *Config) HasTwoSecrets(resource schema.GroupResource, key Key) bool {
	named := slices.DeleteFunc(c.readers(resource), func(k *configuredKey) bool { return !key.Is(k.Key) })
	return slices.ContainsFunc(named, func(k *configuredKey) bool { return !k.same(named[0]) })
}

// NewPlugins returns the names of the KMS providers that other, which may be nil, does not have in just this form.
func (c *Config) NewPlugins(other *Config) (names []string) {
	for key := range keysOf(c.ordered) {
		if key.plugin != nil && (other == nil || !slices.ContainsFunc(slices.Collect(keysOf(other.ordered)), key.same)) {
			names = append(names, key.Name)
		}
	}
	return names
}

// KMSv1 returns the name of each KMS v1 provider, as often as the file has it.
func (c *Config) KMSv1() (names []string) {
	for key := range keysOf(c.ordered) {
		if key.plugin != nil && key.plugin.APIVersion == kmsV1 {
			names = append(names, key.Name)
		}
	}
	return names
}

// JointEntries returns the entries of two files, each once. Every resource that either
// covers has the keys of one of them in both files. other may be nil.
func (c *Config) JointEntries(other *Config) []schema.GroupResource {
	entries := slices.Clone(c.Entries)
	if other != nil {
		entries = append(entries, slices.DeleteFunc(slices.Clone(other.Entries), func(entry schema.GroupResource) bool { return c.rules[entry] != nil })...)
	}
	return entries
}
