package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Plugin is the KMS plugin of a provider.
type Plugin struct {
	// APIVersion is v1 or v2.
	APIVersion string
	Endpoint   string
	// Connect checks the plugin's health. The connection lasts until ctx ends.
	Connect func(ctx context.Context) (Decrypter, error)
}

// IsKMSv1 reports whether the key is a KMS v1 provider.
func (k *RuleKey) IsKMSv1() bool { return k.Plugin != nil && k.Plugin.APIVersion == "v1" }

// Plugins has, by provider name, why a KMS plugin cannot be used, or nil for one that is healthy.
type Plugins map[string]error

// Err joins the errors of all that cannot be used.
func (p Plugins) Err() (err error) {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		err = errors.Join(err, p[name])
	}
	return err
}

// WithKMS returns a copy whose Open and Decrypt call the file's KMS plugins, until ctx ends.
func (c *Config) WithKMS(ctx context.Context) (*Config, Plugins) {
	connected := c.clone()
	plugins := Plugins{}
	for key := range connected.everyKey() {
		if key.Plugin == nil {
			continue
		}
		decrypter, err := key.Plugin.Connect(ctx)
		if err != nil {
			err = fmt.Errorf("the KMS plugin %s at %s: %w", key.Name, key.Plugin.Endpoint, err)
		}
		key.Decrypter = decrypter
		plugins[key.Name] = cmp.Or(plugins[key.Name], err)
	}
	return connected, plugins
}

// NewPlugins returns the names of the KMS providers that other, which may be nil, does not have in just this form.
func (c *Config) NewPlugins(other *Config) (names []string) {
	var theirs []*RuleKey
	if other != nil {
		theirs = slices.Collect(other.everyKey())
	}
	for key := range c.everyKey() {
		if key.Plugin != nil && !slices.ContainsFunc(theirs, key.Same) {
			names = append(names, key.Name)
		}
	}
	return names
}

// KMSv1 returns the name of each KMS v1 provider, as often as the file has it.
func (c *Config) KMSv1() (names []string) {
	for key := range c.everyKey() {
		if key.IsKMSv1() {
			names = append(names, key.Name)
		}
	}
	return names
}
