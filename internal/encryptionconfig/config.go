// Package encryptionconfig reads what kube-apiserver's EncryptionConfiguration says
// about names: which resources it covers and which key writes each. Key material is
// dropped while parsing, and no error quotes the file's values.
package encryptionconfig

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/catalog"
)

const wildcard = "*"

// Config is an EncryptionConfiguration without its secrets.
type Config struct {
	// Hash is what an API server that has loaded these exact bytes reports.
	Hash string

	writeKeys map[schema.GroupResource]apiservers.Key
}

// WriteKey returns the key that writes a resource, and whether the file covers the resource.
// One that it does not cover is written in plaintext.
func (c *Config) WriteKey(resource schema.GroupResource) (apiservers.Key, bool) {
	resource = catalog.Store(resource)
	for _, rule := range []schema.GroupResource{resource, {Group: resource.Group, Resource: wildcard}, {Group: wildcard, Resource: wildcard}} {
		if key, ok := c.writeKeys[rule]; ok {
			return key, true
		}
	}
	return apiservers.Plaintext(), false
}

// WriteKeys returns the write keys of all rules.
func (c *Config) WriteKeys() []apiservers.Key { return slices.Collect(maps.Values(c.writeKeys)) }

// HasWildcard reports whether the file covers resources that it does not name.
func (c *Config) HasWildcard() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(c.writeKeys)), func(rule schema.GroupResource) bool { return rule.Resource == wildcard })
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
	for rule := range c.writeKeys {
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
