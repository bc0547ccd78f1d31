// Package config has the identity of a key, and the model of kube-apiserver's
// EncryptionConfiguration. No secret leaves it, and no error quotes a file's values.
package config

import (
	"fmt"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
)

const wildcard = "*"

// Config is a whole EncryptionConfiguration: every rule, provider and key, in the file's order.
type Config struct {
	// Hash is what an API server that has loaded these exact bytes reports.
	Hash string
	// Entries are the resources and wildcards that the rules name, each once.
	Entries []schema.GroupResource
	// rules has the rules that name each entry. kube-apiserver joins them.
	rules   map[schema.GroupResource][]*rule
	ordered []*rule
	// resaved has the hashes of the same text with other line ends, or a byte order mark.
	resaved []string
	refusal error
	// unknownFields is the error of strict decoding.
	unknownFields error
}

type rule struct {
	entries []schema.GroupResource
	keys    []*configuredKey
}

type configuredKey struct {
	Key
	// prefix starts each value under the key. It is empty for identity.
	prefix string
	// secret is decoded. It is empty if it was blanked, and for identity and KMS.
	secret string
	plugin *apiserver.KMSConfiguration
	// transformer is nil without a secret, and for KMS until ConnectKMS.
	transformer value.Read
}

func newConfig(hash string, rules []apiserver.ResourceConfiguration) (*Config, error) {
	c := &Config{Hash: hash, rules: map[schema.GroupResource][]*rule{}}
	for i, given := range rules {
		added := &rule{}
		for j, provider := range given.Providers {
			kind, keys := keyList(provider)
			for k, key := range keys {
				configured, err := newKey(kind, key, provider.KMS)
				if err != nil {
					return nil, err
				}
				if added.keys = append(added.keys, configured); configured.Local() && configured.secret == "" && c.refusal == nil {
					c.refusal = fmt.Errorf("resources[%d].providers[%d].%s.keys[%d].secret is empty or a placeholder", i, j, kind, k)
				}
			}
		}
		for j, name := range given.Resources {
			entry := schema.ParseGroupResource(name)
			if c.Covers(schema.GroupResource{Group: entry.Group, Resource: wildcard}) {
				return nil, fmt.Errorf("kube-apiserver would refuse it: resources[%d].resources[%d] is masked by an earlier wildcard", i, j)
			}
			if c.rules[entry] == nil {
				c.Entries = append(c.Entries, entry)
			}
			c.rules[entry], added.entries = append(c.rules[entry], added), append(added.entries, entry)
		}
		c.ordered = append(c.ordered, added)
	}
	return c, nil
}

func (c *Config) clone() *Config {
	copied := *c
	copied.rules = map[schema.GroupResource][]*rule{}
	copied.ordered = nil
	for _, original := range c.ordered {
		added := &rule{entries: original.entries}
		for _, key := range original.keys {
			added.keys = append(added.keys, new(*key))
		}
		for _, entry := range added.entries {
			copied.rules[entry] = append(copied.rules[entry], added)
		}
		copied.ordered = append(copied.ordered, added)
	}
	return &copied
}

// UnknownFields names the unknown and repeated fields, for which kube-apiserver refuses the file unless it IgnoresUnknownFields.
func (c *Config) UnknownFields() error { return c.unknownFields }

// Refusal says why kube-apiserver would not load these very bytes, although Read took them.
func (c *Config) Refusal() error { return c.refusal }

func keyList(provider apiserver.ProviderConfiguration) (kind string, keys []apiserver.Key) {
	switch {
	case provider.AESCBC != nil:
		return AESCBC, provider.AESCBC.Keys
	case provider.AESGCM != nil:
		return AESGCM, provider.AESGCM.Keys
	case provider.Secretbox != nil:
		return Secretbox, provider.Secretbox.Keys
	case provider.KMS != nil:
		return KMS, []apiserver.Key{{Name: provider.KMS.Name}}
	}
	return Identity, []apiserver.Key{{}}
}

// EntryOf returns the closest entry that covers a resource, or zero.
func (c *Config) EntryOf(resource schema.GroupResource) schema.GroupResource {
	resource = catalog.Store(resource)
	for _, entry := range []schema.GroupResource{resource, {Group: resource.Group, Resource: wildcard}, {Group: wildcard, Resource: wildcard}} {
		if c.rules[entry] != nil && !resource.Empty() {
			return entry
		}
	}
	return schema.GroupResource{}
}

// keysFor yields the keys that read a resource, of which the first writes it.
func (c *Config) keysFor(resource schema.GroupResource) iter.Seq[*configuredKey] {
	return keysOf(c.rules[c.EntryOf(resource)])
}

func keysOf(rules []*rule) iter.Seq[*configuredKey] {
	return func(yield func(*configuredKey) bool) {
		for _, rule := range rules {
			if slices.ContainsFunc(rule.keys, func(key *configuredKey) bool { return !yield(key) }) {
				return
			}
		}
	}
}

// Keys returns the keys that read a resource, or an entry. The first writes it.
func (c *Config) Keys(resource schema.GroupResource) (keys []Key) {
	for key := range c.keysFor(resource) {
		keys = append(keys, key.Key)
	}
	return keys
}

// WriteKey returns the key that writes a resource, and whether the file covers the resource.
// One that it does not cover is written in plaintext.
func (c *Config) WriteKey(resource schema.GroupResource) (Key, bool) {
	for key := range c.keysFor(resource) {
		return key.Key, true
	}
	return Plaintext(), false
}

// Covers reports whether a rule applies to a resource.
func (c *Config) Covers(resource schema.GroupResource) bool {
	_, covered := c.WriteKey(resource)
	return covered
}

// WriteKeyIsAmbiguous reports whether a second key of a resource has the write key's provider
// and name, and is not seen to have its secret too.
func (c *Config) WriteKeyIsAmbiguous(resource schema.GroupResource) bool {
	keys := slices.Collect(c.keysFor(resource))
	return len(keys) > 1 && keys[0].Local() && slices.ContainsFunc(keys[1:], func(other *configuredKey) bool {
		return other.Key == keys[0].Key && (other.secret == "" || other.secret != keys[0].secret)
	})
}

// NamesGroup reports whether an entry is in an API group. "*.*" names none.
func (c *Config) NamesGroup(group string) bool {
	return slices.ContainsFunc(c.Entries, func(entry schema.GroupResource) bool { return entry.Group == group })
}

// AllKeys returns the keys of every rule, each once.
func (c *Config) AllKeys() (keys []Key) {
	for key := range keysOf(c.ordered) {
		if !slices.Contains(keys, key.Key) {
			keys = append(keys, key.Key)
		}
	}
	return keys
}

// EntryName returns an entry as the file spells it.
func EntryName(entry schema.GroupResource) string {
	if entry == (schema.GroupResource{Resource: wildcard}) {
		return "*."
	}
	return entry.String()
}
