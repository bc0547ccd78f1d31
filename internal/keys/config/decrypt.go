package config

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Why Open gives no plaintext.
var (
	ErrMissingKey = errors.New("the resource's rule lacks the key")
	ErrWrongKey   = errors.New("the key of that name does not decrypt the value")
	ErrNotTried   = errors.New("the key's secret is blanked, or its KMS plugin was not reached")
)

// Decrypter decrypts with one key.
type Decrypter interface {
	// Decrypt takes a stored value without its prefix. Its error wraps ErrNotTried if a KMS plugin did not answer.
	Decrypt(ctx context.Context, etcdKey string, ciphertext []byte) ([]byte, error)
}

// IsEncrypted reports whether a value in etcd is.
func IsEncrypted(stored []byte) bool { return bytes.HasPrefix(stored, []byte(Prefix)) }

// prefixOf returns what starts each value under a key. plugin is nil unless the key is a KMS provider.
func prefixOf(key Key, plugin *Plugin) string {
	if key.Provider == Identity {
		return ""
	}
	version := "v1"
	if plugin != nil {
		version = plugin.APIVersion
	}
	return fmt.Sprintf("%s%s:%s:%s:", Prefix, key.Provider, version, key.Name)
}

// decrypt drops the Decrypter's own error, which could quote the value.
func (k *RuleKey) decrypt(ctx context.Context, etcdKey string, ciphertext []byte) ([]byte, error) {
	if k.Decrypter == nil {
		return nil, ErrNotTried
	}
	plaintext, err := k.Decrypter.Decrypt(ctx, etcdKey, ciphertext)
	switch {
	case errors.Is(err, ErrNotTried):
		return nil, ErrNotTried
	case err != nil:
		return nil, ErrWrongKey
	}
	return plaintext, nil
}

// Open reads a stored value as a server with this file would: the first key that gives a result
// wins, even if that is garbage, as it is for one in 256 values under another aescbc secret.
func (c *Config) Open(ctx context.Context, resource schema.GroupResource, etcdKey string, stored []byte) ([]byte, Key, error) {
	failure := ErrMissingKey
	for _, key := range c.readers(resource) {
		if key.Provider == Identity {
			if !IsEncrypted(stored) {
				return stored, key.Key, nil
			}
			continue
		}
		ciphertext, named := bytes.CutPrefix(stored, []byte(key.prefix))
		if !named {
			continue
		}
		plaintext, err := key.decrypt(ctx, etcdKey, ciphertext)
		if err == nil {
			return plaintext, key.Key, nil
		}
		if !errors.Is(failure, ErrNotTried) { // A key that was not tried may be the right one.
			failure = err
		}
	}
	return nil, Key{}, failure
}

// Decrypt tries every secret that a resource's rule has for a key, until accept takes a result.
// tried is false if the rule has no such secret.
func (c *Config) Decrypt(
	ctx context.Context, resource schema.GroupResource, key Key, etcdKey string, ciphertext []byte, accept func([]byte) bool,
) (tried, decrypted bool) {
	for _, candidate := range c.RuleKeys(resource) {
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

// FindKey returns a key of any rule that decrypts a value to something that accept takes. Failing that, it returns
// one that could not be tried, or nil. The key may have another name than the value gives, since a secret outlives its name.
func (c *Config) FindKey(ctx context.Context, etcdKey string, stored []byte, named Key, accept func([]byte) bool) (_ *RuleKey, decrypts bool) {
	var untried *RuleKey
	for key := range c.everyKey() {
		if key.Provider == Identity {
			continue
		}
		ciphertext, sameName := bytes.CutPrefix(stored, []byte(key.prefix))
		if !sameName {
			mayBeRenamed := key.Provider == named.Provider && key.Local()
			if !mayBeRenamed {
				continue
			}
			ciphertext = bytes.TrimPrefix(stored, []byte(prefixOf(named, nil)))
		}
		plaintext, err := key.decrypt(ctx, etcdKey, ciphertext)
		if err == nil && accept(plaintext) {
			return key, true
		}
		if sameName && errors.Is(err, ErrNotTried) {
			untried = key
		}
	}
	return untried, false
}

// Contested reports whether two aescbc secrets of a resource's rule both take a value for their own, so that their order decides.
func (c *Config) Contested(ctx context.Context, resource schema.GroupResource, etcdKey string, stored []byte) bool {
	var namesakes []*RuleKey
	for _, key := range c.RuleKeys(resource) {
		if key.Provider == AESCBC && bytes.HasPrefix(stored, []byte(key.prefix)) && !slices.ContainsFunc(namesakes, key.Same) {
			namesakes = append(namesakes, key)
		}
	}
	if len(namesakes) < 2 {
		return false
	}
	takers := slices.DeleteFunc(namesakes, func(key *RuleKey) bool {
		_, err := key.decrypt(ctx, etcdKey, stored[len(key.prefix):])
		return err != nil
	})
	return len(takers) > 1
}
