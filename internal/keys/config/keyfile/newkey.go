package keyfile

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	yaml "go.yaml.in/yaml/v3"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// NewKey says what to rotate to.
type NewKey struct {
	// Name must be one that no file of the cluster has had.
	Name string
	// Provider is empty to keep each rule's.
	Provider    string
	KMSEndpoint string
}

// NewID is unique, and says when it was made.
func NewID(now time.Time) string {
	return now.UTC().Format("20060102-") + strings.ToLower(rand.Text()[:8])
}

// NewKeyName returns the name of a key that we make.
func NewKeyName(id string) string { return "key-" + id }

// WithNewKey returns the file with a new write key in place of its old keys, and with its layout as it was.
// It returns nil if only KMS v2 providers encrypt, and no other is asked for. A rule that
// writes plaintext beside others that encrypt is taken to be meant so.
func WithNewKey(data []byte, key NewKey) ([]byte, error) {
	original, err := loadableSource(data)
	if err != nil {
		return nil, err
	}
	r := rotation{original: original.Config, added: map[int]addedKey{}}
	if err := r.chooseKeys(key); err != nil || len(r.added) == 0 {
		return nil, err
	}
	edited := newDocument(data)
	r.addNewKeys(edited)
	r.removeOldKeys(edited)
	text := edited.bytes()
	if edited.err != nil || !r.isAsMeant(text) {
		return nil, errors.New("its keys cannot be edited in place. Save it as UTF-8 with LF or CRLF line ends, and write out its YAML aliases")
	}
	return text, nil
}

type rotation struct {
	original *keyconfig.Config
	// added has the new key of each rule that gets one, by the rule's index.
	added map[int]addedKey
	old   []keyconfig.Key
}

type addedKey struct {
	keyconfig.Key
	// item and provider are JSON: the key in a list of keys, and a provider with that key alone.
	item, provider string
}

func (r *rotation) chooseKeys(want NewKey) error {
	encrypts := len(r.original.WriteKeys()) > 0
	byProvider := map[string]addedKey{}
	for i, rule := range r.original.Rules() {
		writer := rule.Keys[0]
		provider := cmp.Or(want.Provider, writer.Provider)
		switch {
		case writer.Provider == keyconfig.Identity && encrypts:
			continue
		case provider == keyconfig.Identity:
			provider = keyconfig.Secretbox
		case want.Provider == "" && writer.IsKMSv1():
			return fmt.Errorf("%s is a KMS v1 provider, which shows no change of its key: move to another with --provider", writer.Name)
		case want.Provider == "" && writer.Plugin != nil:
			continue
		}
		// Rules share one new key for each cipher. But no two rules may have a KMS provider of one name.
		if _, made := byProvider[provider]; !made || provider == keyconfig.KMS {
			name := want.Name
			if len(r.added) > 0 {
				name = fmt.Sprintf("%s-%d", name, i+1)
			}
			byProvider[provider] = generate(keyconfig.Key{Provider: provider, Name: name}, want.KMSEndpoint)
		}
		r.added[i] = byProvider[provider]
		for _, key := range rule.Keys {
			if key.Provider != keyconfig.Identity {
				r.old = append(r.old, key.Key)
			}
		}
	}
	return nil
}

// generate ignores the errors of json.Marshal, which has only strings to encode.
func generate(key keyconfig.Key, endpoint string) addedKey {
	if key.Provider == keyconfig.KMS {
		plugin := &apiserverv1.KMSConfiguration{APIVersion: "v2", Name: key.Name, Endpoint: endpoint}
		provider, _ := json.Marshal(apiserverv1.ProviderConfiguration{KMS: plugin})
		return addedKey{Key: key, provider: string(provider)}
	}
	item, _ := json.Marshal(apiserverv1.Key{Name: key.Name, Secret: newSecret()})
	return addedKey{
		Key:      key,
		item:     string(item),
		provider: fmt.Sprintf(`{%q:{"keys":[%s]}}`, key.Provider, item),
	}
}

func newSecret() string {
	secret := make([]byte, secretBytes)
	rand.Read(secret)
	return base64.StdEncoding.EncodeToString(secret)
}

func (d *document) providers(rule int) *yaml.Node {
	if rules := field(d.root, "resources").Content; rule < len(rules) {
		return field(rules[rule], "providers")
	}
	return &yaml.Node{}
}

// find returns the list that a rule has one of the keys in, or nil, and the key's place there.
// For a key that is its provider's only one, that is the provider's place in the list of providers.
func (d *document) find(rule int, keys ...keyconfig.Key) (*yaml.Node, int) {
	providers := d.providers(rule)
	for i, provider := range providers.Content {
		for _, key := range keys {
			isKey := func(node *yaml.Node) bool { return field(node, "name").Value == key.Name }
			settings := field(provider, key.Provider)
			list := field(settings, "keys")
			at := slices.IndexFunc(list.Content, isKey)
			switch {
			case at >= 0 && len(list.Content) > 1:
				return list, at
			case at >= 0, key.Provider == keyconfig.KMS && isKey(settings):
				return providers, i
			}
		}
	}
	return nil, 0
}

func (r *rotation) addNewKeys(d *document) {
	for i := range r.original.Rules() {
		key, rotated := r.added[i]
		providers := d.providers(i)
		if !rotated || len(providers.Content) == 0 {
			continue
		}
		if list, _ := d.find(i, key.Key); list != nil { // It shares a list with an earlier rule, through an alias.
			continue
		}
		firstKeys := field(field(providers.Content[0], key.Provider), "keys")
		if len(firstKeys.Content) > 0 {
			d.prepend(firstKeys, key.item)
		} else {
			d.prepend(providers, key.provider)
		}
	}
}

// removeOldKeys goes backwards, so that an alias goes before its anchor.
func (r *rotation) removeOldKeys(d *document) {
	for i, rule := range slices.Backward(r.original.Rules()) {
		for range rule.Keys {
			list, at := d.find(i, r.old...)
			if list != nil && len(list.Content) > 1 && d.err == nil {
				d.remove(list, at)
			}
		}
	}
}

// isAsMeant reads an edited text as the server would, and checks that the edit did just what it was meant to.
func (r *rotation) isAsMeant(data []byte) bool {
	file, err := Parse(data)
	if err != nil || file.Refusal() != nil {
		return false
	}
	if !slices.Equal(file.Entries, r.original.Entries) || len(file.Rules()) != len(r.original.Rules()) {
		return false
	}
	for i, rule := range file.Rules() {
		if !r.ruleIsAsMeant(i, rule.Keys) {
			return false
		}
	}
	return true
}

func (r *rotation) ruleIsAsMeant(rule int, got []*keyconfig.RuleKey) bool {
	known := r.original.AllKeys()
	added, rotated := r.added[rule]
	isNew := func(key *keyconfig.RuleKey) bool { return !slices.Contains(known, key.Key) }
	isOld := func(key *keyconfig.RuleKey) bool { return slices.Contains(r.old, key.Key) }
	isAdded := func(key *keyconfig.RuleKey) bool { return key.Key == added.Key }

	wantKept := slices.DeleteFunc(slices.Clone(r.original.Rules()[rule].Keys), isOld)
	kept := slices.DeleteFunc(slices.Clone(got), isNew)
	hasItsNewKey := !rotated || slices.ContainsFunc(got, isAdded)
	// A rule that shares a list can read with another's new key, but must not write with it.
	return hasItsNewKey && isNew(got[0]) == rotated && slices.EqualFunc(kept, wantKept, (*keyconfig.RuleKey).Same)
}
