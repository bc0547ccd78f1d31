// Package encryption has the identity of a key, and the model of kube-apiserver's
// EncryptionConfiguration. No secret leaves it, and no error quotes a file's values.
package encryption

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/svm-controller/svm-controller/internal/catalog"
)

const wildcard = "*"

// Config is a whole EncryptionConfiguration: every rule, provider and key, in the file's order.
type Config struct {
	// Hash is what an API server that has loaded these exact bytes reports.
	Hash  string
	rules []apiserverv1.ResourceConfiguration
}

type configuredKey struct {
	Key
	secret string
}

func keysOf(provider apiserverv1.ProviderConfiguration) (keys []configuredKey) {
	add := func(kind string, list ...apiserverv1.Key) {
		for _, key := range list {
			keys = append(keys, configuredKey{Key{Provider: kind, Name: key.Name}, key.Secret})
		}
	}
	switch {
	case provider.AESCBC != nil:
		add("aescbc", provider.AESCBC.Keys...)
	case provider.AESGCM != nil:
		add("aesgcm", provider.AESGCM.Keys...)
	case provider.Secretbox != nil:
		add("secretbox", provider.Secretbox.Keys...)
	case provider.KMS != nil:
		add(KMS, apiserverv1.Key{Name: provider.KMS.Name})
	case provider.Identity != nil:
		add(Identity, apiserverv1.Key{})
	}
	return keys
}

// keysFor returns the keys that read a resource, of which the first writes it. As in
// kube-apiserver, the closest entry wins, and rules that share that entry are joined.
func (c *Config) keysFor(resource schema.GroupResource) (keys []configuredKey) {
	resource = catalog.Store(resource)
	for _, entry := range []schema.GroupResource{resource, {Group: resource.Group, Resource: wildcard}, {Group: wildcard, Resource: wildcard}} {
		for _, rule := range c.rules {
			if slices.ContainsFunc(rule.Resources, func(name string) bool { return schema.ParseGroupResource(name) == entry }) {
				for _, provider := range rule.Providers {
					keys = append(keys, keysOf(provider)...)
				}
			}
		}
		if len(keys) > 0 {
			break
		}
	}
	return keys
}

// entries returns the resources and wildcards that the rules name, each once.
func (c *Config) entries() (entries []schema.GroupResource) {
	for _, rule := range c.rules {
		for _, name := range rule.Resources {
			if entry := schema.ParseGroupResource(name); !slices.Contains(entries, entry) {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// WriteKey returns the key that writes a resource, and whether the file covers the resource.
// One that it does not cover is written in plaintext.
func (c *Config) WriteKey(resource schema.GroupResource) (Key, bool) {
	if keys := c.keysFor(resource); len(keys) > 0 {
		return keys[0].Key, true
	}
	return Plaintext(), false
}

// WriteKeys returns the write keys of all rules.
func (c *Config) WriteKeys() (keys []Key) {
	for _, entry := range c.entries() {
		keys = append(keys, c.keysFor(entry)[0].Key)
	}
	return keys
}

// HasWildcard reports whether the file covers resources that it does not name.
func (c *Config) HasWildcard() bool {
	return slices.ContainsFunc(c.entries(), func(entry schema.GroupResource) bool { return entry.Resource == wildcard })
}

// Select returns the stores that the file covers, and describes what it covers but the API cannot reach.
// Its arguments are the results of catalog.Stores.
func (c *Config) Select(stores []catalog.Resource, unreadable map[schema.GroupVersion]error) (covered []catalog.Resource, unreachable []string) {
	served := map[schema.GroupResource]bool{}
	for _, store := range stores {
		resource := catalog.Store(store.GVR.GroupResource())
		if _, ok := c.WriteKey(resource); ok && len(store.MissingVerbs()) == 0 {
			covered, served[resource] = append(covered, store), true
		}
	}
	for _, rule := range c.entries() {
		if rule.Resource != wildcard && !served[rule] {
			unreachable = append(unreachable, rule.String()+" (not served by the API)")
		}
	}
	for version := range unreadable {
		if _, ok := c.WriteKey(schema.GroupResource{Group: version.Group, Resource: wildcard}); ok {
			unreachable = append(unreachable, version.String()+" (its discovery failed)")
		}
	}
	if _, ok := c.WriteKey(schema.GroupResource{Resource: wildcard}); ok {
		unreachable = append(unreachable, "the API server's own records, such as ranges/servicenodeports (in no discovery document)")
	}
	slices.Sort(unreachable)
	return covered, unreachable
}
