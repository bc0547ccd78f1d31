package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// The providers.
const (
	AESCBC    = "aescbc"
	AESGCM    = "aesgcm"
	Secretbox = "secretbox"
	KMS       = "kms"
	Identity  = "identity"
)

// ServerFlag gives kube-apiserver its EncryptionConfiguration.
const ServerFlag = "--encryption-provider-config"

// Prefix starts every encrypted value in etcd.
const Prefix = "k8s:enc:"

// Key names what a value is encrypted under. It never holds key material.
// Its JSON is part of checkpoint format 1. An empty field is unknown in a key that was seen, and free in one that is wanted.
type Key struct {
	Provider string `json:"provider,omitempty"`
	// Name is the key's name, or the name of the KMS provider.
	Name string `json:"name,omitempty"`
	// IDHash is the Hash of a KMS v2 key ID.
	IDHash string `json:"keyIDHash,omitempty"`
}

// Plaintext is the key of values that are not encrypted.
func Plaintext() Key { return Key{Provider: Identity} }

// ParseKey reads a name as Key.String prints it, with or without its provider.
func ParseKey(text string) Key {
	provider, name, _ := strings.Cut(text, ":")
	if name != "" && slices.Contains([]string{AESCBC, AESGCM, Secretbox, KMS}, provider) {
		return Key{Provider: provider, Name: name}
	}
	return Key{Name: text}
}

// Hash returns text in the form in which API servers publish IDs and file contents.
func Hash(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }

// ShortHash abbreviates a Hash for messages.
func ShortHash(hash string) string { return hash[:min(len(hash), len("sha256:")+12)] }

// Local reports whether the key's secret is in the file, where two secrets can share a name.
func (k Key) Local() bool { return k.Name != "" && k.Provider != KMS }

// Is reports whether k is certainly the wanted key.
func (k Key) Is(want Key) bool {
	return cmp.Or(want.Provider, k.Provider) == k.Provider &&
		cmp.Or(want.Name, k.Name) == k.Name &&
		cmp.Or(want.IDHash, k.IDHash) == k.IDHash
}

// MayBe is Is, with the benefit of the doubt for an unknown provider.
func (k Key) MayBe(want Key) bool {
	if k.Provider == "" && want.Provider != Identity && want.Provider != KMS {
		k.Provider = want.Provider
	}
	return k.Is(want)
}

func (k Key) String() string {
	name := strings.Trim(k.Provider+":"+k.Name, ":")
	if k.IDHash != "" {
		return fmt.Sprintf("%s (key ID %s)", name, ShortHash(k.IDHash))
	}
	return name
}

// Compare orders keys by their names in messages.
func Compare(a, b Key) int { return cmp.Compare(a.String(), b.String()) }
