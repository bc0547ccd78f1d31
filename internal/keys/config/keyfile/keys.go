package keyfile

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"fmt"
	"iter"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// secretBytes is a length of secret that every cipher takes.
const secretBytes = 32

// keyList returns a provider's kind and keys. KMS and identity count as one key without a secret.
func keyList(provider apiserver.ProviderConfiguration) (kind string, keys []apiserver.Key) {
	switch {
	case provider.AESCBC != nil:
		return keyconfig.AESCBC, provider.AESCBC.Keys
	case provider.AESGCM != nil:
		return keyconfig.AESGCM, provider.AESGCM.Keys
	case provider.Secretbox != nil:
		return keyconfig.Secretbox, provider.Secretbox.Keys
	case provider.KMS != nil:
		return keyconfig.KMS, []apiserver.Key{{Name: provider.KMS.Name}}
	}
	return keyconfig.Identity, []apiserver.Key{{}}
}

// secretField is the place of one secret in a file.
type secretField struct {
	path string
	key  *apiserver.Key
}

// secretsOf yields each key that is meant to have a secret in the file.
func secretsOf(config *apiserver.EncryptionConfiguration) iter.Seq[secretField] {
	return func(yield func(secretField) bool) {
		for i, rule := range config.Resources {
			for j, provider := range rule.Providers {
				kind, keys := keyList(provider)
				if kind == keyconfig.Identity || kind == keyconfig.KMS {
					continue
				}
				for k := range keys {
					path := fmt.Sprintf("resources[%d].providers[%d].%s.keys[%d].secret", i, j, kind, k)
					if !yield(secretField{path: path, key: &keys[k]}) {
						return
					}
				}
			}
		}
	}
}

// rulesOf relies on validation, which has checked the secrets.
func rulesOf(config *apiserver.EncryptionConfiguration) ([]keyconfig.Rule, error) {
	var rules []keyconfig.Rule
	for _, given := range config.Resources {
		var rule keyconfig.Rule
		for _, name := range given.Resources {
			rule.Entries = append(rule.Entries, schema.ParseGroupResource(name))
		}
		for _, provider := range given.Providers {
			kind, keys := keyList(provider)
			for _, key := range keys {
				ruleKey, err := newRuleKey(kind, key, provider.KMS)
				if err != nil {
					return nil, err
				}
				rule.Keys = append(rule.Keys, ruleKey)
			}
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

func newRuleKey(provider string, given apiserver.Key, plugin *apiserver.KMSConfiguration) (*keyconfig.RuleKey, error) {
	key := &keyconfig.RuleKey{Key: keyconfig.Key{Provider: provider, Name: given.Name}}
	if plugin != nil {
		key.Plugin = newPlugin(plugin)
		return key, nil
	}
	if provider == keyconfig.Identity || blanked.MatchString(given.Secret) {
		return key, nil
	}
	secret, err := base64.StdEncoding.DecodeString(given.Secret)
	if err != nil {
		return nil, err
	}
	transformer, err := localTransformer(provider, secret)
	if err != nil {
		return nil, err
	}
	key.SecretHash = keyconfig.Hash(string(secret))
	key.Decrypter = &decrypter{transformer: transformer}
	return key, nil
}

func newPlugin(plugin *apiserver.KMSConfiguration) *keyconfig.Plugin {
	return &keyconfig.Plugin{
		APIVersion: plugin.APIVersion,
		Endpoint:   plugin.Endpoint,
		Connect: func(ctx context.Context) (keyconfig.Decrypter, error) {
			transformer, err := connect(ctx, plugin)
			if err != nil {
				return nil, err
			}
			return &decrypter{transformer: transformer}, nil
		},
	}
}

// decrypter is one of the server's transformers, as the model calls it.
type decrypter struct{ transformer value.Read }

func (d *decrypter) Decrypt(ctx context.Context, etcdKey string, ciphertext []byte) ([]byte, error) {
	plaintext, _, err := d.transformer.TransformFromStorage(ctx, ciphertext, value.DefaultContext(etcdKey))
	return plaintext, err
}

func localTransformer(provider string, secret []byte) (value.Transformer, error) {
	if provider == keyconfig.Secretbox {
		return secretbox.NewSecretboxTransformer([secretBytes]byte(secret)), nil
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	if provider == keyconfig.AESGCM {
		return aestransformer.NewGCMTransformer(block)
	}
	return newCBC(block), nil
}

// cbc keeps a value with nothing after its IV from the server's transformer, which panics on one.
type cbc struct{ value.Transformer }

func newCBC(block cipher.Block) cbc { return cbc{Transformer: aestransformer.NewCBCTransformer(block)} }

func (c cbc) TransformFromStorage(ctx context.Context, data []byte, dataCtx value.Context) ([]byte, bool, error) {
	if len(data) <= aes.BlockSize {
		return nil, false, keyconfig.ErrWrongKey
	}
	return c.Transformer.TransformFromStorage(ctx, data, dataCtx)
}
