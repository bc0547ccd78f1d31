package encryption

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

const maxBytes = 1 << 20

// Read parses an EncryptionConfiguration in YAML or JSON.
func Read(in io.Reader) (*Config, error) {
	data, err := io.ReadAll(io.LimitReader(in, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, errors.New("larger than 1 MiB, so not an EncryptionConfiguration")
	}
	parsed, err := decode(data)
	if err != nil {
		return nil, err
	}
	config := &Config{Hash: Hash(string(data))}
	for i, rule := range parsed.Resources {
		if err := config.add(rule); err != nil {
			return nil, fmt.Errorf("resources[%d]%w", i, err)
		}
	}
	return config, nil
}

func decode(data []byte) (apiserverv1.EncryptionConfiguration, error) {
	var parsed apiserverv1.EncryptionConfiguration
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err == nil && !json.Valid(text) { // JSON has escapes that the YAML parser refuses.
		text, err = yaml.YAMLToJSONStrict(text)
	}
	if err != nil {
		// A YAML error can quote the file, so only its position is passed on.
		return parsed, errors.New(strings.TrimSuffix("not valid YAML at "+regexp.MustCompile(`line \d+`).FindString(err.Error()), " at "))
	}
	err = kjson.UnmarshalCaseSensitivePreserveInts(text, &parsed)
	switch {
	case parsed.Kind != "EncryptionConfiguration" || parsed.APIVersion != "apiserver.config.k8s.io/v1":
		return parsed, errors.New("not an EncryptionConfiguration of apiVersion apiserver.config.k8s.io/v1")
	case err != nil:
		return parsed, fmt.Errorf("a field has the wrong type (quote names that look like numbers): %w", err)
	case len(parsed.Resources) == 0:
		return parsed, errors.New("the EncryptionConfiguration lists no resources")
	}
	return parsed, nil
}

// checkName refuses what kube-apiserver would, since such a file never loads.
func (c *Config) checkName(name string, resource schema.GroupResource) error {
	_, masked := c.WriteKey(schema.GroupResource{Group: resource.Group, Resource: wildcard})
	switch {
	case name == wildcard:
		return errors.New(`is "*": use "*." for the core group or "*.*" for everything`)
	case resource.Resource == "" || name != strings.ToLower(name) || strings.ContainsAny(name, " /"):
		return errors.New("is not a lowercase name such as secrets or deployments.apps")
	case resource.Group == wildcard && resource.Resource != wildcard:
		return errors.New("has a wildcard group, which needs a wildcard resource")
	case resource.Group == "events.k8s.io":
		return errors.New(`names events.k8s.io, which is stored as "events"`)
	case masked:
		return errors.New("is masked by an earlier wildcard")
	}
	return nil
}

// add appends a rule, unless kube-apiserver would refuse it or it hides which key wrote a value.
func (c *Config) add(rule apiserverv1.ResourceConfiguration) error {
	if len(rule.Resources) == 0 || len(rule.Providers) == 0 {
		return errors.New(" needs both resources and providers")
	}
	for i, provider := range rule.Providers {
		if err := checkProvider(provider); err != nil {
			return fmt.Errorf(".providers[%d] %w", i, err)
		}
	}
	c.rules = append(c.rules, apiserverv1.ResourceConfiguration{Providers: rule.Providers})
	added := &c.rules[len(c.rules)-1]
	for i, name := range rule.Resources {
		resource := schema.ParseGroupResource(name)
		if err := c.checkName(name, resource); err != nil {
			return fmt.Errorf(".resources[%d] %w", i, err)
		}
		added.Resources = append(added.Resources, name)
		keys := c.keysFor(resource)
		if slices.ContainsFunc(keys, func(k configuredKey) bool { return k.Key == keys[0].Key && k.secret != keys[0].secret }) {
			return errors.New(".providers gives the write key's name to a second key, so stored objects cannot be told apart: give the new key a new name")
		}
	}
	return nil
}

func checkProvider(p apiserverv1.ProviderConfiguration) error {
	kinds := slices.DeleteFunc([]bool{p.AESCBC != nil, p.AESGCM != nil, p.Secretbox != nil, p.KMS != nil, p.Identity != nil}, func(set bool) bool { return !set })
	switch keys := keysOf(p); {
	case len(kinds) != 1:
		return errors.New("needs exactly one of aescbc, aesgcm, secretbox, kms and identity: {}")
	case len(keys) == 0:
		return errors.New("has no keys")
	case p.Identity == nil && slices.ContainsFunc(keys, func(key configuredKey) bool { return key.Name == "" }):
		return errors.New("has a key without a name")
	}
	return nil
}
