package encryptionconfig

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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/apiservers"
)

const maxBytes = 1 << 20

// The file's shape. kube-apiserver's own types would link its feature gates and metrics into the plugin.
type (
	file struct {
		metav1.TypeMeta `json:",inline"`
		Resources       []rule `json:"resources"`
	}
	rule struct {
		Resources []string   `json:"resources"`
		Providers []provider `json:"providers"`
	}
	provider struct {
		AESCBC    *keyList  `json:"aescbc"`
		AESGCM    *keyList  `json:"aesgcm"`
		Secretbox *keyList  `json:"secretbox"`
		Identity  *struct{} `json:"identity"`
		KMS       *struct {
			Name string `json:"name"`
		} `json:"kms"`
	}
	keyList struct {
		Keys []struct {
			Name   string `json:"name"`
			Secret string `json:"secret"`
		} `json:"keys"`
	}
)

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
	config := &Config{Hash: apiservers.Hash(string(data)), writeKeys: map[schema.GroupResource]apiservers.Key{}}
	secrets := map[schema.GroupResource]map[apiservers.Key]string{}
	for i, rule := range parsed.Resources {
		if len(rule.Resources) == 0 || len(rule.Providers) == 0 {
			return nil, fmt.Errorf("resources[%d] needs both resources and providers", i)
		}
		for j, name := range rule.Resources {
			resource := schema.ParseGroupResource(name)
			if err := config.checkName(name, resource); err != nil {
				return nil, fmt.Errorf("resources[%d].resources[%d] %w", i, j, err)
			}
			if secrets[resource] == nil {
				secrets[resource] = map[apiservers.Key]string{}
			}
			if err := config.add(resource, rule.Providers, secrets[resource]); err != nil {
				return nil, fmt.Errorf("resources[%d].%w", i, err)
			}
		}
	}
	return config, nil
}

func decode(data []byte) (file, error) {
	var parsed file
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

// add records the first key ever listed for a resource, which is the one that writes it.
func (c *Config) add(resource schema.GroupResource, providers []provider, secrets map[apiservers.Key]string) error {
	for i, provider := range providers {
		keys, material, err := provider.keys()
		if err != nil {
			return fmt.Errorf("providers[%d] %w", i, err)
		}
		if _, ok := c.writeKeys[resource]; !ok {
			c.writeKeys[resource] = keys[0]
		}
		for j, key := range keys {
			if earlier, ok := secrets[key]; ok && earlier != material[j] && key == c.writeKeys[resource] {
				return fmt.Errorf("providers[%d] gives the write key's name to a second key, so stored objects cannot be told apart: give the new key a new name", i)
			}
			secrets[key] = material[j]
		}
	}
	return nil
}

func (p provider) keys() (keys []apiservers.Key, material []string, err error) {
	kinds := 0
	for name, list := range map[string]*keyList{"aescbc": p.AESCBC, "aesgcm": p.AESGCM, "secretbox": p.Secretbox} {
		if list == nil {
			continue
		}
		kinds++
		for _, key := range list.Keys {
			keys, material = append(keys, apiservers.Key{Provider: name, Name: key.Name}), append(material, key.Secret)
		}
	}
	if p.Identity != nil {
		kinds, keys, material = kinds+1, append(keys, apiservers.Plaintext()), append(material, "")
	}
	if p.KMS != nil {
		kinds, keys, material = kinds+1, append(keys, apiservers.Key{Provider: apiservers.KMS, Name: p.KMS.Name}), append(material, "")
	}
	switch {
	case kinds != 1:
		return nil, nil, errors.New("needs exactly one of aescbc, aesgcm, secretbox, kms and identity: {}")
	case len(keys) == 0:
		return nil, nil, errors.New("has no keys")
	case slices.ContainsFunc(keys, func(key apiservers.Key) bool { return key.Name == "" && key != apiservers.Plaintext() }):
		return nil, nil, errors.New("has a key without a name")
	}
	return keys, material, nil
}
