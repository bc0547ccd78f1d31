package encryption

import (
	"context"
	"crypto/aes"
	"encoding/base64"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"
)

// Decrypt tries the secrets that a resource's rule has for a key, with kube-apiserver's transformers, until
// accept takes a result: aescbc with a wrong secret can give one too. tried is false if the rule has no such secret.
func (c *Config) Decrypt(ctx context.Context, resource schema.GroupResource, key Key, etcdKey string, ciphertext []byte, accept func([]byte) bool) (tried, decrypted bool) {
	for candidate := range c.keysFor(resource) {
		if candidate.Key != key || candidate.secret == "" {
			continue
		}
		tried = true
		transformer, err := candidate.transformer()
		if err != nil {
			continue
		}
		if plaintext, _, err := transformer.TransformFromStorage(ctx, ciphertext, value.DefaultContext(etcdKey)); err == nil && accept(plaintext) {
			return true, true
		}
	}
	return tried, false
}

// transformer relies on Read, which has checked the secret's length.
func (k configuredKey) transformer() (value.Transformer, error) {
	secret, err := base64.StdEncoding.DecodeString(k.secret)
	if err != nil {
		return nil, err
	}
	if k.Provider == Secretbox {
		return secretbox.NewSecretboxTransformer([32]byte(secret)), nil
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	if k.Provider == AESGCM {
		return aestransformer.NewGCMTransformer(block)
	}
	return aestransformer.NewCBCTransformer(block), nil
}
