// Package encryption has the identity of a key, and the model of kube-apiserver's
// EncryptionConfiguration. No secret leaves it, and no error quotes a file's values.
package encryption

import (
	"fmt"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/apiserver"

	"github.com/svm-controller/svm-controller/internal/catalog"
)

const wildcard = "*"

// Config is a whole EncryptionConfiguration: every rule, provider and key, in the file's order.
type Config struct {
	// Hash is what an API server that has loaded these exact bytes reports.
	Hash string
	// Entries are the resources and wildcards that the rules name, each once.
	Entries []schema.GroupResource
	// rules has the rules that name each entry. kube-apiserver joins them.
	rules map[schema.GroupResource][]*rule
}

type rule struct{ keys []configuredKey }

type configuredKey struct {
	Key
	// secret is empty if it was blanked, and for identity and KMS.
	secret string
}

func newConfig(hash string, rules []apiserver.ResourceConfiguration) (*Config, error) {
	c := &Config{Hash: hash, rules: map[schema.GroupResource][]*rule{}}
	for i, given := range rules {
		added := &rule{}
		for _, provider := range given.Providers {
			kind, keys := keyList(provider)
			for _, key := range keys {
				added.keys = append(added.keys, configuredKey{Key{Provider: kind, Name: key.Name}, blanked.ReplaceAllString(key.Secret, "")})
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
			c.rules[entry] = append(c.rules[entry], added)
		}
	}
	return c, nil
}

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

// keysFor yields the keys that read a resource, of which the first writes it. The closest entry wins.
func (c *Config) keysFor(resource schema.GroupResource) iter.Seq[configuredKey] {
	resource = catalog.Store(resource)
	rules := c.rules[resource]
	for _, group := range []string{resource.Group, wildcard} {
		if rules == nil {
			rules = c.rules[schema.GroupResource{Group: group, Resource: wildcard}]
		}
	}
	return func(yield func(configuredKey) bool) {
		for _, rule := range rules {
			if slices.ContainsFunc(rule.keys, func(key configuredKey) bool { return !yield(key) }) {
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
	return len(keys) > 1 && keys[0].Local() && slices.ContainsFunc(keys[1:], func(other configuredKey) bool {
		return other.Key == keys[0].Key && (other.secret == "" || other.secret != keys[0].secret)
	})
}

// EntryName returns an entry as the file spells it.
func EntryName(entry schema.GroupResource) string {
	if entry == (schema.GroupResource{Resource: wildcard}) {
		return "*."
	}
	return entry.String()
}
