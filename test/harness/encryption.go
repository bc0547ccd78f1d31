package harness

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
)

// Key is one key of an EncryptionConfiguration. The zero value is the identity provider.
type Key struct{ Provider, Name string }

// AESCBC returns a key of the aescbc provider.
func AESCBC(name string) Key { return Key{"aescbc", name} }

// AESGCM returns a key of the aesgcm provider.
func AESGCM(name string) Key { return Key{"aesgcm", name} }

// Secretbox returns a key of the secretbox provider.
func Secretbox(name string) Key { return Key{"secretbox", name} }

// Identity returns the provider that does not encrypt.
func Identity() Key { return Key{} }

// Secret returns the key material as the file holds it. It follows from the name, so that one
// name is one key in every file.
func (k Key) Secret() string {
	sum := sha256.Sum256([]byte("svm test key " + k.Name))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// Encrypt returns an EncryptionConfiguration that writes resources with the first key and reads
// them with any.
func Encrypt(resources []string, keys ...Key) string {
	var text strings.Builder
	text.WriteString("apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- resources:\n")
	for _, resource := range resources {
		fmt.Fprintf(&text, "  - %q\n", resource)
	}
	text.WriteString("  providers:\n")
	for i, key := range keys {
		if key == Identity() {
			text.WriteString("  - identity: {}\n")
			continue
		}
		if i == 0 || keys[i-1].Provider != key.Provider {
			fmt.Fprintf(&text, "  - %s:\n      keys:\n", key.Provider)
		}
		fmt.Fprintf(&text, "      - name: %q\n        secret: %s\n", key.Name, key.Secret())
	}
	return text.String()
}

// EncryptSecrets is Encrypt for Secrets alone, with aescbc keys of these names.
func EncryptSecrets(names ...string) string {
	keys := make([]Key, len(names))
	for i, name := range names {
		keys[i] = AESCBC(name)
	}
	return Encrypt([]string{"secrets"}, keys...)
}
