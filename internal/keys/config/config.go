// Package config has the identity of a key, and the model of kube-apiserver's EncryptionConfiguration.
// It links none of the server's libraries: package keyfile reads a file into it. No secret can be read from it.
package config

import (
	"fmt"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
)

const wildcard = "*"

// Config is a whole EncryptionConfiguration: every rule, provider and key, in the file's order.
type Config struct {
	// Hash is what an API server that has loaded these exact bytes reports.
	Hash string
	// Entries are the resources and wildcards that the rules name, each once.
	Entries []schema.GroupResource

	origin Origin
	rules  []Rule
	// keys has the keys of all rules that name an entry, in order. kube-apiserver joins such rules.
	keys map[schema.GroupResource][]*RuleKey
}

// Origin is what is known about the bytes that a Config was read from.
type Origin struct {
	// Hash is of the bytes. PlainHash is of the same text as a plain Unix file: UTF-8, with an LF after each line.
	Hash, PlainHash string
	// Refusal and UnknownFields are returned by the Config's methods of those names.
	Refusal, UnknownFields error
}

// Rule is one item of a file's resources. Its first key writes.
type Rule struct {
	Entries []schema.GroupResource
	Keys    []*RuleKey
}

// RuleKey is a key as a rule has it. The identity provider counts as one.
type RuleKey struct {
	Key
	// SecretHash tells secrets apart. It is empty if the secret was blanked, and for identity and KMS.
	SecretHash string
	// Plugin is set for KMS.
	Plugin *Plugin
	// Decrypter is nil without a secret, and for KMS except in the result of WithKMS.
	Decrypter Decrypter

	// prefix starts each value under the key. It is empty for identity.
	prefix string
}

// New returns the model of a file that has passed validation. It copies the rules' keys.
func New(rules []Rule, origin Origin) (*Config, error) {
	config := newEmpty(origin)
	for i, rule := range rules {
		added := config.addRule(rule)
		for j, entry := range added.Entries {
			if config.Covers(wildcardOf(entry.Group)) {
				return nil, fmt.Errorf("kube-apiserver would refuse it: resources[%d].resources[%d] is masked by an earlier wildcard", i, j)
			}
			config.addEntry(entry, added)
		}
	}
	return config, nil
}

func newEmpty(origin Origin) *Config {
	return &Config{Hash: origin.Hash, origin: origin, keys: map[schema.GroupResource][]*RuleKey{}}
}

func (c *Config) addRule(rule Rule) Rule {
	added := Rule{Entries: rule.Entries}
	for _, key := range rule.Keys {
		copied := *key
		copied.prefix = prefixOf(key.Key, key.Plugin)
		added.Keys = append(added.Keys, &copied)
	}
	c.rules = append(c.rules, added)
	return added
}

func (c *Config) addEntry(entry schema.GroupResource, rule Rule) {
	if !c.names(entry) {
		c.Entries = append(c.Entries, entry)
	}
	c.keys[entry] = append(c.keys[entry], rule.Keys...)
}

func (c *Config) clone() *Config {
	copied := newEmpty(c.origin)
	for _, rule := range c.rules {
		added := copied.addRule(rule)
		for _, entry := range added.Entries {
			copied.addEntry(entry, added)
		}
	}
	return copied
}

// UnknownFields names the unknown and repeated fields, for which kube-apiserver refuses the file unless it IgnoresUnknownFields.
func (c *Config) UnknownFields() error { return c.origin.UnknownFields }

// Refusal says why kube-apiserver would not load these very bytes, although they could be read.
func (c *Config) Refusal() error { return c.origin.Refusal }

// Rules returns the file's rules, which must not be changed.
func (c *Config) Rules() []Rule { return c.rules }

func wildcardOf(group string) schema.GroupResource {
	return schema.GroupResource{Group: group, Resource: wildcard}
}

// names reports whether a rule has this very entry.
func (c *Config) names(entry schema.GroupResource) bool {
	_, named := c.keys[entry]
	return named
}

// EntryOf returns the closest entry that covers a resource, or zero.
func (c *Config) EntryOf(resource schema.GroupResource) schema.GroupResource {
	resource = catalog.Store(resource)
	if resource.Empty() {
		return schema.GroupResource{}
	}
	for _, entry := range []schema.GroupResource{resource, wildcardOf(resource.Group), wildcardOf(wildcard)} {
		if c.names(entry) {
			return entry
		}
	}
	return schema.GroupResource{}
}

// RuleKeys returns the keys that read a resource, of which the first writes it. The slice must not be changed.
func (c *Config) RuleKeys(resource schema.GroupResource) []*RuleKey {
	return c.keys[c.EntryOf(resource)]
}

// everyKey yields the keys of every rule.
func (c *Config) everyKey() iter.Seq[*RuleKey] {
	return func(yield func(*RuleKey) bool) {
		for _, rule := range c.rules {
			for _, key := range rule.Keys {
				if !yield(key) {
					return
				}
			}
		}
	}
}

// Keys returns the keys that read a resource, or an entry. The first writes it.
func (c *Config) Keys(resource schema.GroupResource) (keys []Key) {
	for _, key := range c.RuleKeys(resource) {
		keys = append(keys, key.Key)
	}
	return keys
}

// WriteKey returns the key that writes a resource, and whether the file covers the resource.
// One that it does not cover is written in plaintext.
func (c *Config) WriteKey(resource schema.GroupResource) (Key, bool) {
	keys := c.RuleKeys(resource)
	if len(keys) == 0 {
		return Plaintext(), false
	}
	return keys[0].Key, true
}

// WriteKeys returns the keys that encrypt some entry, each once.
func (c *Config) WriteKeys() (keys []Key) {
	for _, entry := range c.Entries {
		key, _ := c.WriteKey(entry)
		if key != Plaintext() && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Covers reports whether a rule applies to a resource.
func (c *Config) Covers(resource schema.GroupResource) bool {
	_, covered := c.WriteKey(resource)
	return covered
}

// WriteKeyIsAmbiguous reports whether a second key of a resource has the write key's provider
// and name, and is not seen to have its secret too.
func (c *Config) WriteKeyIsAmbiguous(resource schema.GroupResource) bool {
	keys := c.RuleKeys(resource)
	if len(keys) == 0 || !keys[0].Local() {
		return false
	}
	writer := keys[0]
	return slices.ContainsFunc(keys[1:], func(other *RuleKey) bool {
		sameSecret := other.SecretHash != "" && other.SecretHash == writer.SecretHash
		return other.Key == writer.Key && !sameSecret
	})
}

// NamesGroup reports whether an entry is in an API group. "*.*" names none.
func (c *Config) NamesGroup(group string) bool {
	return slices.ContainsFunc(c.Entries, func(entry schema.GroupResource) bool { return entry.Group == group })
}

// AllKeys returns the keys of every rule, each once.
func (c *Config) AllKeys() (keys []Key) {
	for key := range c.everyKey() {
		if !slices.Contains(keys, key.Key) {
			keys = append(keys, key.Key)
		}
	}
	return keys
}

// EntryName returns an entry as the file spells it.
func EntryName(entry schema.GroupResource) string {
	if entry == wildcardOf("") {
		return "*."
	}
	return entry.String()
}
