package etcd

import (
	"bytes"
	"crypto/aes"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

const (
	// maxHeader keeps ciphertext out of a key's name, should a value be damaged.
	maxHeader = 512
	// Ciphertext does not begin with this many given bytes by chance.
	beyondChance = 6
)

// moreOfAName matches what follows the first colon of a name such as k3s gives, with a time in it.
var moreOfAName = regexp.MustCompile(`^(:[\w.+-]{2,64})+:`)

// header is what an encrypted value, "k8s:enc:provider:version:name:ciphertext", says about its key.
type header struct {
	provider string
	// rest is "name:ciphertext". Since a name can have colons in it, it may be split in several ways.
	rest []byte
	// names are those that rest can begin with, longest first. A damaged value has none.
	names []string
	// keyID is set for KMS v2.
	keyID string
}

func (d Decoder) headerOf(resource schema.GroupResource, data []byte) header {
	provider, afterProvider, _ := bytes.Cut(data[len(keyconfig.Prefix):], []byte(":"))
	version, rest, complete := bytes.Cut(afterProvider, []byte(":"))
	encrypts := len(provider) > 0 && string(provider) != keyconfig.Identity
	if !complete || !encrypts || len(provider)+len(version) > maxHeader {
		return header{}
	}
	parsed := header{provider: string(provider), rest: rest}
	parsed.names = parsed.namesAmong(d.knownNames(resource, parsed.provider))
	if len(parsed.names) == 0 {
		parsed.names = parsed.guessName()
	}
	isKMSv2 := parsed.provider == keyconfig.KMS && string(version) == "v2"
	if isKMSv2 && len(parsed.names) > 0 {
		parsed.keyID = kmsKeyID(parsed.ciphertextAfter(parsed.names[0]))
	}
	return parsed
}

func (d Decoder) knownNames(resource schema.GroupResource, provider string) []string {
	names := slices.Clip(d.KeyNames)
	if d.File == nil {
		return names
	}
	for _, key := range d.File.Keys(resource) {
		if key.Provider == provider {
			names = append(names, key.Name)
		}
	}
	return names
}

func (h header) ciphertextAfter(name string) []byte { return h.rest[len(name)+len(":"):] }

// nameCanEndAt uses the length of aescbc's ciphertext, which is whole blocks, to rule out most wrong names.
func (h header) nameCanEndAt(i int) bool {
	if i >= len(h.rest) || h.rest[i] != ':' {
		return false
	}
	return h.provider != keyconfig.AESCBC || len(h.rest[i+1:])%aes.BlockSize == 0
}

// namesAmong returns the known names that the value can be under, longest first.
func (h header) namesAmong(known []string) (names []string) {
	for _, name := range known {
		fits := name != "" && h.nameCanEndAt(len(name)) && string(h.rest[:len(name)]) == name
		if fits && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return len(b) - len(a) })
	return names
}

// guessName returns the shortest printable name that fits, or else what comes before the first colon, or nothing.
func (h header) guessName() []string {
	start := h.rest[:min(len(h.rest), maxHeader)]
	for i, char := range start {
		if h.nameCanEndAt(i) {
			return []string{string(start[:i])}
		}
		if char < ' ' || char > '~' {
			break
		}
	}
	if name, _, found := bytes.Cut(start, []byte(":")); found {
		return []string{string(name)}
	}
	return nil
}

// ambiguous reports whether the longest name could be the next one, followed by ciphertext that happens to fit.
func (h header) ambiguous() bool {
	return len(h.names) > 1 && len(h.names[0])-len(h.names[1]) < beyondChance
}

// key has the longest name that fits.
func (h header) key() keyconfig.Key {
	if len(h.names) == 0 {
		return keyconfig.Key{Provider: "unknown"}
	}
	key := keyconfig.Key{Provider: h.provider, Name: h.names[0]}
	if h.keyID != "" {
		key.IDHash = keyconfig.Hash(h.keyID)
	}
	return key
}

// likeliestKey is key for a name that no file confirms. It reads on past a colon for as long as the bytes look like
// a name. Ciphertext can do so by chance, so only a caller that sees many values can use it: see withoutChanceNames.
func (h header) likeliestKey() keyconfig.Key {
	key := h.key()
	if key.Local() && h.provider != keyconfig.AESCBC { // The length of aescbc's ciphertext has settled it.
		more := moreOfAName.Find(h.rest[len(key.Name):])
		key.Name += strings.TrimSuffix(string(more), ":")
	}
	return key
}
