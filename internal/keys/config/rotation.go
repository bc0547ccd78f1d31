package config

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	yaml "go.yaml.in/yaml/v3"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
)

// NewKey says what to rotate to.
type NewKey struct {
	// Name must be one that no file of the cluster has had.
	Name string
	// Provider is empty to keep each rule's.
	Provider    string
	KMSEndpoint string
}

// RotationFiles returns the files to deploy one after another: with a new key for reading, with that key
// writing and, if there are any, without the old keys. It returns none if only KMS v2 providers encrypt,
// and no other is asked for. A rule that writes plaintext beside others that encrypt is taken to be meant so.
func RotationFiles(data []byte, key NewKey) ([][]byte, error) {
	original, err := Parse(data)
	if err != nil {
		return nil, err
	}
	r := rotation{original: original, added: map[int]addedKey{}}
	if err := cmp.Or(original.Refusal(), r.chooseKeys(key)); err != nil || len(r.added) == 0 {
		return nil, err
	}
	documents := []*document{r.withNewKeys(data, false), r.withNewKeys(data, true)}
	if len(r.old) > 0 {
		documents = append(documents, r.withoutOldKeys(r.withNewKeys(data, true)))
	}
	var files [][]byte
	for i, d := range documents {
		if files = append(files, d.bytes()); d.err != nil || !r.isAsMeant(i, files[i]) {
			return nil, errors.New("its keys cannot be edited in place. Save it as UTF-8 with LF or CRLF line ends, and write out its YAML aliases")
		}
	}
	return files, nil
}

type rotation struct {
	original *Config
	// added has the new key of each rule that gets one, by the rule's index.
	added map[int]addedKey
	old   []Key
}

type addedKey struct {
	Key
	// item and provider are JSON: the key in a list of keys, and a provider with that key alone.
	item, provider string
}

func (r *rotation) chooseKeys(want NewKey) error {
	encrypts := len(r.original.WriteKeys()) > 0
	byProvider := map[string]addedKey{}
	for i, rule := range r.original.ordered {
		writer := rule.keys[0]
		provider := cmp.Or(want.Provider, writer.Provider)
		switch {
		case writer.Provider == Identity && encrypts:
			continue
		case provider == Identity:
			provider = Secretbox
		case want.Provider == "" && writer.plugin != nil && writer.plugin.APIVersion == kmsV1:
			return fmt.Errorf("%s is a KMS v1 provider, which shows no change of its key: move to another with --provider", writer.Name)
		case want.Provider == "" && writer.plugin != nil:
			continue
		}
		// No secret serves two ciphers, and no two rules may have a KMS provider of one name.
		if _, made := byProvider[provider]; !made || provider == KMS {
			name := want.Name
			if len(r.added) > 0 {
				name = fmt.Sprintf("%s-%d", name, i+1)
			}
			byProvider[provider] = generate(Key{Provider: provider, Name: name}, want.KMSEndpoint)
		}
		r.added[i] = byProvider[provider]
		for _, key := range rule.keys {
			if key.Provider != Identity {
				r.old = append(r.old, key.Key)
			}
		}
	}
	return nil
}

func generate(key Key, endpoint string) addedKey {
	// These hold nothing that cannot be encoded.
	if key.Provider == KMS {
		provider, _ := json.Marshal(apiserverv1.ProviderConfiguration{KMS: &apiserverv1.KMSConfiguration{APIVersion: "v2", Name: key.Name, Endpoint: endpoint}})
		return addedKey{Key: key, provider: string(provider)}
	}
	secret := make([]byte, 32)
	rand.Read(secret)
	item, _ := json.Marshal(apiserverv1.Key{Name: key.Name, Secret: base64.StdEncoding.EncodeToString(secret)})
	return addedKey{key, string(item), fmt.Sprintf(`{%q:{"keys":[%s]}}`, key.Provider, item)}
}

func (d *document) providers(rule int) *yaml.Node {
	if rules := field(d.root, "resources").Content; rule < len(rules) {
		return field(rules[rule], "providers")
	}
	return &yaml.Node{}
}

// find returns the list that a rule has one of the keys in, and its place there. That is the list of providers if the key is all that one has.
func (d *document) find(rule int, keys ...Key) (*yaml.Node, int) {
	providers := d.providers(rule)
	for i, provider := range providers.Content {
		for _, key := range keys {
			isKey := func(node *yaml.Node) bool { return field(node, "name").Value == key.Name }
			settings := field(provider, key.Provider)
			list := field(settings, "keys")
			switch at := slices.IndexFunc(list.Content, isKey); {
			case at >= 0 && len(list.Content) > 1:
				return list, at
			case at >= 0, key.Provider == KMS && isKey(settings):
				return providers, i
			}
		}
	}
	return nil, 0
}

func (r *rotation) withNewKeys(data []byte, writing bool) *document {
	d := newDocument(data)
	for i := range r.original.ordered {
		key, rotated := r.added[i]
		providers := d.providers(i)
		if shared, _ := d.find(i, key.Key); !rotated || shared != nil || len(providers.Content) == 0 {
			continue
		}
		if keys := field(field(providers.Content[0], key.Provider), "keys"); len(keys.Content) > 0 {
			d.insert(keys, key.item, writing)
		} else {
			d.insert(providers, key.provider, writing)
		}
	}
	return d
}

// withoutOldKeys goes backwards, so that an alias goes before its anchor.
func (r *rotation) withoutOldKeys(d *document) *document {
	for i := range slices.Backward(r.original.ordered) {
		for range r.original.ordered[i].keys {
			if list, at := d.find(i, r.old...); list != nil && len(list.Content) > 1 && d.err == nil {
				d.remove(list, at)
			}
		}
	}
	return d
}

// isAsMeant holds the text of the nth file against the server's reading of it.
func (r *rotation) isAsMeant(n int, data []byte) bool {
	const reading, retired = 0, 2
	file, err := Parse(data)
	if err != nil || file.Refusal() != nil || !slices.Equal(file.Entries, r.original.Entries) || len(file.ordered) != len(r.original.ordered) {
		return false
	}
	known := r.original.AllKeys()
	isNew := func(key *configuredKey) bool { return !slices.Contains(known, key.Key) }
	for i, rule := range r.original.ordered {
		got, want := file.ordered[i].keys, slices.Clone(rule.keys)
		if n == retired {
			want = slices.DeleteFunc(want, func(key *configuredKey) bool { return slices.Contains(r.old, key.Key) })
		}
		added, rotated := r.added[i]
		hasKey := !rotated || slices.ContainsFunc(got, func(key *configuredKey) bool { return key.Key == added.Key })
		// A rule that shares a list can read with another's new key, but must not write with it.
		writesAsMeant := isNew(got[0]) == (rotated && n != reading)
		if !hasKey || !writesAsMeant || !slices.EqualFunc(slices.DeleteFunc(slices.Clone(got), isNew), want, (*configuredKey).same) {
			return false
		}
	}
	return true
}

// WriteKeys returns the keys that encrypt some entry, each once.
func (c *Config) WriteKeys() (keys []Key) {
	for _, entry := range c.Entries {
		if key, _ := c.WriteKey(entry); key != Plaintext() && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// KeysNotIn returns the keys whose names another file lacks.
func (c *Config) KeysNotIn(other *Config) []Key {
	theirs := other.AllKeys()
	return slices.DeleteFunc(c.AllKeys(), func(key Key) bool { return slices.Contains(theirs, key) })
}
