package config

import (
	"bytes"
	"context"
	"crypto/aes"
	"encoding/base64"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"
)

// Why Open gives no plaintext.
var (
	ErrMissingKey = errors.New("the resource's rule lacks the key")
	ErrWrongKey   = errors.New("the key of that name does not decrypt the value")
	ErrNotTried   = errors.New("the key's secret is blanked, or its KMS plugin was not reached")
)

// newKey relies on validation, which has checked the secret.
func newKey(provider string, given apiserver.Key, plugin *apiserver.KMSConfiguration) (*configuredKey, error) {
	key := &configuredKey{Key: Key{Provider: provider, Name: given.Name}, plugin: plugin}
	switch {
	case provider == Identity:
		return key, nil
	case plugin != nil:
		key.prefix = fmt.Sprintf("%s%s:%s:%s:", Prefix, provider, plugin.APIVersion, given.Name)
		return key, nil
	}
	key.prefix = localPrefix(key.Key)
	if blanked.MatchString(given.Secret) {
		return key, nil
	}
	secret, err := base64.StdEncoding.DecodeString(given.Secret)
	if err == nil {
		key.secret = string(secret)
		key.transformer, err = localTransformer(provider, secret)
	}
	return key, err
}

func localTransformer(provider string, secret []byte) (value.Transformer, error) {
	if provider == Secretbox {
		return secretbox.NewSecretboxTransformer([32]byte(secret)), nil
	}
	block, err := aes.NewCipher(secret)
	if err != nil {
		return nil, err
	}
	if provider == AESGCM {
		return aestransformer.NewGCMTransformer(block)
	}
	return cbc{aestransformer.NewCBCTransformer(block)}, nil
}

// cbc keeps a value with nothing after its IV from the server's transformer, which panics on one.
type cbc struct{ value.Transformer }

func (c cbc) TransformFromStorage(ctx context.Context, data []byte, dataCtx value.Context) ([]byte, bool, error) {
	if len(data) <= aes.BlockSize {
		return nil, false, ErrWrongKey
	}
	return c.Transformer.TransformFromStorage(ctx, data, dataCtx)
}

func (k *configuredKey) decrypt(ctx context.Context, etcdKey string, ciphertext []byte) ([]byte, error) {
	if k.transformer == nil {
		return nil, ErrNotTried
	}
	plaintext, _, err := k.transformer.TransformFromStorage(ctx, ciphertext, value.DefaultContext(etcdKey))
	switch {
	case errors.Is(err, ErrNotTried):
		return nil, ErrNotTried
	case err != nil:
		return nil, ErrWrongKey
	}
	return plaintext, nil
}

// Open reads a stored value as a server with this file would: the first key whose transformer gives
// a result wins, even if that is garbage, as it is for one in 256 values under another aescbc secret.
func (c *Config) Open(ctx context.Context, resource schema.GroupResource, etcdKey string, stored []byte) ([]byte, Key, error) {
	encrypted, covered, failure := bytes.HasPrefix(stored, []byte(Prefix)), false, ErrMissingKey
	for key := range c.keysFor(resource) {
		covered = true
		switch {
		case key.Provider == Identity && !encrypted:
			return stored, key.Key, nil
		case key.Provider == Identity, !bytes.HasPrefix(stored, []byte(key.prefix)):
			continue
		}
		plaintext, err := key.decrypt(ctx, etcdKey, stored[len(key.prefix):])
		if err == nil {
			return plaintext, key.Key, nil
		}
		if !errors.Is(failure, ErrNotTried) {
			failure = err
		}
	}
	if !covered && !encrypted {
		return stored, Plaintext(), nil
	}
	return nil, Key{}, failure
}

// Decrypt tries every secret that a resource's rule has for a key, until accept takes a result.
// tried is false if the rule has no such secret.
func (c *Config) Decrypt(ctx context.Context, resource schema.GroupResource, key Key, etcdKey string, ciphertext []byte, accept func([]byte) bool) (tried, decrypted bool) {
	for candidate := range c.keysFor(resource) {
		if candidate.Key != key {
			continue
		}
		plaintext, err := candidate.decrypt(ctx, etcdKey, ciphertext)
		if err == nil && accept(plaintext) {
			return true, true
		}
		tried = tried || !errors.Is(err, ErrNotTried)
	}
	return tried, false
}

// MayOpen reports whether a key of any rule decrypts a value to something that accept takes, or could not be tried.
// The key may have another name than the value gives, since a secret outlives its name.
func (c *Config) MayOpen(ctx context.Context, etcdKey string, stored []byte, named Key, accept func([]byte) bool) bool {
	for key := range keysOf(c.ordered) {
		ciphertext, matches := bytes.CutPrefix(stored, []byte(key.prefix))
		if key.Provider == Identity || !matches && (key.Provider != named.Provider || !key.Local()) {
			continue
		}
		if !matches {
			ciphertext = bytes.TrimPrefix(stored, []byte(localPrefix(named)))
		}
		plaintext, err := key.decrypt(ctx, etcdKey, ciphertext)
		if err == nil && accept(plaintext) || matches && errors.Is(err, ErrNotTried) {
			return true
		}
	}
	return false
}

func localPrefix(key Key) string { return fmt.Sprintf("%s%s:v1:%s:", Prefix, key.Provider, key.Name) }
