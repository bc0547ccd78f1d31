package verdict_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
)

// key is one key of an EncryptionConfiguration. Its secret follows from its material, which for KMS is the endpoint.
type key struct{ provider, name, material string }

const kms = "kms"

var identity = key{provider: "identity"}

type rule struct {
	resources []string
	keys      []key
}

// file is an EncryptionConfiguration. Its methods return changed copies.
type file []rule

func (f file) text(blanked bool) string {
	var text strings.Builder
	text.WriteString("apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n")
	for _, r := range f {
		fmt.Fprintf(&text, "- resources: ['%s']\n  providers:\n", strings.Join(r.resources, "', '"))
		for i, k := range r.keys {
			if k == identity {
				text.WriteString("  - identity: {}\n")
				continue
			}
			if k.provider == kms {
				fmt.Fprintf(&text, "  - kms: {apiVersion: v2, name: %q, endpoint: %q, timeout: 30s}\n", k.name, k.material)
				continue
			}
			if i == 0 || r.keys[i-1].provider != k.provider {
				fmt.Fprintf(&text, "  - %s:\n      keys:\n", k.provider)
			}
			sum := sha256.Sum256([]byte(k.material))
			secret := base64.StdEncoding.EncodeToString(sum[:])
			if blanked {
				secret = "REDACTED"
			}
			fmt.Fprintf(&text, "      - {name: %q, secret: %s}\n", k.name, secret)
		}
	}
	return text.String()
}

func (f file) covers(resources ...string) bool {
	return slices.ContainsFunc(f, func(r rule) bool {
		return slices.ContainsFunc(r.resources, func(resource string) bool { return slices.Contains(resources, resource) })
	})
}

// editKeys changes the keys of each rule that has a resource, or with "" of every rule.
func (f file) editKeys(resource string, edit func([]key) []key) (edited file) {
	for _, r := range f {
		if resource == "" || slices.Contains(r.resources, resource) {
			r.keys = edit(slices.Clone(r.keys))
		}
		edited = append(edited, r)
	}
	return edited
}

func (f file) withoutResource(resource string) (rest file) {
	for _, r := range f {
		if r.resources = slices.DeleteFunc(slices.Clone(r.resources), func(other string) bool { return other == resource }); len(r.resources) > 0 {
			rest = append(rest, r)
		}
	}
	return rest
}

// withOwnRule gives a resource a rule of its own, with the keys that it had.
func (f file) withOwnRule(resource string) file {
	at := slices.IndexFunc(f, func(r rule) bool { return slices.Contains(r.resources, resource) })
	return append(file{{[]string{resource}, f[at].keys}}, f.withoutResource(resource)...)
}

// withoutKeys leaves a rule that has no key left unencrypted.
func (f file) withoutKeys(resource string, dropped func(key) bool) file {
	return f.editKeys(resource, func(keys []key) []key {
		if keys = slices.DeleteFunc(keys, dropped); len(keys) == 0 {
			return []key{identity}
		}
		return keys
	})
}

func secondFirst(keys []key) []key {
	slices.Reverse(keys[:min(len(keys), 2)])
	return keys
}

func otherSecret(keys []key) []key {
	if keys[0] != identity {
		keys[0].material = "made again"
	}
	return keys
}
