package config

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Expectation is what the user says the API servers write for one resource.
type Expectation struct {
	// KeyName is a key's or a KMS provider's name, or "identity" for no encryption.
	// Without a Provider, it may begin with one, as in "aescbc:k1".
	KeyName string
	// Provider is optional. It tells apart keys of the same name.
	Provider   string
	KMSKeyID   string
	ConfigHash string
}

// For narrows an expectation down to what a file says about a resource. The file may be nil.
func (e Expectation) For(resource schema.GroupResource, file *Config) Expectation {
	if file == nil {
		return e
	}
	key, _ := file.WriteKey(resource)
	narrowed := Expectation{KeyName: key.Name, Provider: key.Provider, ConfigHash: file.Hash}
	switch key.Provider {
	case Identity:
		narrowed.KeyName = Identity
	case KMS:
		narrowed.KMSKeyID = e.KMSKeyID
	}
	return narrowed
}

// Key returns the expected key, or zero.
func (e Expectation) Key() Key {
	key := Key{Provider: e.Provider, Name: e.KeyName}
	if e.Provider == "" {
		key = ParseKey(e.KeyName)
	}
	if e.KMSKeyID != "" {
		key.Provider = KMS
		key.IDHash = Hash(e.KMSKeyID)
	}
	if key.Provider == Identity || key == (Key{Name: Identity}) {
		return Plaintext()
	}
	return key
}

// HasKey reports whether a key is expected, and not only a file.
func (e Expectation) HasKey() bool { return e.Key() != Key{} }

// Hash returns ConfigHash as API servers show it. The output of sha256sum is taken too.
func (e Expectation) Hash() string {
	if e.ConfigHash == "" {
		return ""
	}
	return "sha256:" + strings.TrimPrefix(strings.ToLower(e.ConfigHash), "sha256:")
}

// String names the expected key as the user did.
func (e Expectation) String() string {
	if e.KMSKeyID != "" {
		return "KMS key ID " + e.KMSKeyID
	}
	return e.Key().String()
}
