package keyfile

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// provider is one key, with all that it takes to write it into a file.
type provider struct {
	keyconfig.Key
	secret, secretHash string
	kms                *apiserverv1.KMSConfiguration
}

// same goes by the name alone for KMS, since a file cannot have one name twice.
func (p provider) same(other provider) bool {
	if p.Key != other.Key || p.secretHash != other.secretHash {
		return false
	}
	return p.kms == nil || p.kms.APIVersion == other.kms.APIVersion
}

func (p provider) isKMS() bool { return p.kms != nil }

func (p provider) in(list []provider) bool { return slices.ContainsFunc(list, p.same) }

// union keeps the first of each key.
func union(lists ...[]provider) (all []provider) {
	for _, key := range slices.Concat(lists...) {
		if !key.in(all) {
			all = append(all, key)
		}
	}
	return all
}

// source is a file whose keys can be copied into another.
type source struct {
	*keyconfig.Config
	providers map[*keyconfig.RuleKey]provider
}

func newSource(data []byte) (source, error) {
	config, parsed, err := parse(data)
	if err != nil {
		return source{}, err
	}
	file := source{Config: config, providers: map[*keyconfig.RuleKey]provider{}}
	for i, rule := range config.Rules() {
		for j, key := range providersOf(parsed.Resources[i]) {
			key.secretHash = rule.Keys[j].SecretHash
			file.providers[rule.Keys[j]] = key
		}
	}
	return file, nil
}

// loadableSource is newSource for a file that a server has to be able to run.
func loadableSource(data []byte) (source, error) {
	file, err := newSource(data)
	if err != nil {
		return source{}, err
	}
	return file, file.Refusal()
}

// providersOf lists a rule's keys in the order in which the model has them.
func providersOf(rule apiserver.ResourceConfiguration) (providers []provider) {
	for _, given := range rule.Providers {
		kind, keys := keyList(given)
		for _, key := range keys {
			one := provider{Key: keyconfig.Key{Provider: kind, Name: key.Name}, secret: key.Secret}
			if given.KMS != nil {
				one.kms = new(apiserverv1.KMSConfiguration(*given.KMS))
			}
			providers = append(providers, one)
		}
	}
	return providers
}

// readers returns the keys that read an entry. The first writes it.
func (s source) readers(entry schema.GroupResource) (keys []provider) {
	for _, key := range s.RuleKeys(entry) {
		keys = append(keys, s.providers[key])
	}
	if len(keys) == 0 {
		return []provider{{Key: keyconfig.Plaintext()}}
	}
	return keys
}

// all returns the keys of every rule.
func (s source) all() (keys []provider) {
	for _, entry := range s.Entries {
		keys = union(keys, s.readers(entry))
	}
	return keys
}
