package etcd

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/sha256"
	"encoding/base64"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	kmsv2 "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"
	kjson "sigs.k8s.io/json"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

const (
	protobufPrefix = "k8s\x00"
	cborPrefix     = "\xd9\xd9\xf7"
	// maxHeader keeps ciphertext out of a key's name, should a value be damaged.
	maxHeader = 512
	// Ciphertext does not begin with this many given bytes by chance.
	beyondChance = 6
)

// Form is how a value is stored.
type Form struct {
	Key   keyconfig.Key
	Proof Proof
	// APIVersion and Kind are known only for values that are read from a Source and not encrypted.
	APIVersion, Kind string
}

// Proof says how sure a Form's key is.
type Proof int

const (
	// ByName means that only the key's name was seen.
	ByName Proof = iota
	// Decrypted means that the file's secret for the key gives an object.
	Decrypted
	// WrongSecret means that it does not.
	WrongSecret
	// Ambiguous means that the value begins with the names of two keys, one of which has a colon in it.
	Ambiguous
	// Unrecognised is a value that is neither encrypted nor an object.
	Unrecognised
)

// VersionHash returns the storageVersionHash that discovery shows for a storage version.
func VersionHash(stored schema.GroupVersionKind) string {
	sum := sha256.Sum256([]byte(stored.Group + "/" + stored.Version + "/" + stored.Kind))
	return base64.StdEncoding.EncodeToString(sum[:8])
}

// Decoder tells the form of stored values. The zero value knows no key.
type Decoder struct {
	// KeyNames has the names that are known to be in use. Nothing else marks the end of a name with a colon in it.
	KeyNames []string
	// File, if set, adds its names, and its secrets are tried.
	File *keyconfig.Config
	// Prefix comes before a Path in its etcd key, to which aesgcm binds a value.
	Prefix string
}

// FormOf reads a value of a resource.
func (d Decoder) FormOf(ctx context.Context, resource schema.GroupResource, v Value) Form {
	if !bytes.HasPrefix(v.Data, []byte(keyconfig.Prefix)) {
		return plainForm(v.Data)
	}
	h := d.headerOf(resource, v.Data)
	form := Form{Key: h.key()}
	if len(h.names) > 1 && len(h.names[0])-len(h.names[1]) < beyondChance {
		form.Proof = Ambiguous
	}
	if d.File == nil {
		return form
	}
	for i, name := range h.names {
		key := keyconfig.Key{Provider: h.provider, Name: name}
		switch tried, decrypted := d.File.Decrypt(ctx, resource, key, d.Prefix+v.Path, h.rest[len(name)+1:], isObject); {
		case decrypted:
			key.IDHash = form.Key.IDHash
			return Form{Key: key, Proof: Decrypted}
		case tried && i == 0:
			form.Proof = WrongSecret
		}
	}
	return form
}

// Plaintext returns a value as it is if it is not encrypted, and otherwise the object that File decrypts it to.
func (d Decoder) Plaintext(ctx context.Context, resource schema.GroupResource, v Value) (_ []byte, readable bool) {
	if !bytes.HasPrefix(v.Data, []byte(keyconfig.Prefix)) {
		return v.Data, true
	}
	if d.File == nil {
		return nil, false
	}
	plaintext, _, err := d.File.Open(ctx, resource, d.Prefix+v.Path, v.Data)
	return plaintext, err == nil && isObject(plaintext)
}

func isObject(plaintext []byte) bool { return plainForm(plaintext).Proof != Unrecognised }

// header is what an encrypted value says about its key.
type header struct {
	provider string
	// names are those that rest, which is "name:ciphertext", can begin with. A damaged value has none.
	names []string
	rest  []byte
	// keyID is set for KMS v2.
	keyID string
}

func (d Decoder) headerOf(resource schema.GroupResource, data []byte) header {
	const provider, version, rest = 0, 1, 2
	parts := bytes.SplitN(data[len(keyconfig.Prefix):], []byte(":"), rest+1)
	if len(parts) <= rest || len(parts[provider]) == 0 || string(parts[provider]) == keyconfig.Identity || len(parts[provider])+len(parts[version]) > maxHeader {
		return header{}
	}
	h := header{provider: string(parts[provider]), rest: parts[rest]}
	h.names = d.namesAt(resource, h.provider, h.rest)
	if len(h.names) > 0 && h.provider == keyconfig.KMS && string(parts[version]) == "v2" {
		if envelope := new(kmsv2.EncryptedObject); proto.Unmarshal(h.rest[len(h.names[0])+1:], envelope) == nil {
			h.keyID = envelope.GetKeyID()
		}
	}
	return h
}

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

// namesAt returns the known names that "name:ciphertext" can begin with, longest first, or else a guess.
func (d Decoder) namesAt(resource schema.GroupResource, provider string, data []byte) (names []string) {
	// The length of aescbc's ciphertext rules out most wrong names.
	endsAt := func(i int) bool {
		return i < len(data) && data[i] == ':' && (provider != keyconfig.AESCBC || (len(data)-i-1)%aes.BlockSize == 0)
	}
	consider := func(name string) {
		if name != "" && endsAt(len(name)) && string(data[:len(name)]) == name && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, name := range d.KeyNames {
		consider(name)
	}
	if d.File != nil {
		for _, key := range d.File.Keys(resource) {
			if key.Provider == provider {
				consider(key.Name)
			}
		}
	}
	slices.SortFunc(names, func(a, b string) int { return len(b) - len(a) })
	if len(names) > 0 {
		return names
	}
	start := data[:min(len(data), maxHeader)]
	for i, char := range start {
		if endsAt(i) {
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

func plainForm(data []byte) Form {
	var object runtime.Unknown
	var err error
	if rest, isProtobuf := bytes.CutPrefix(data, []byte(protobufPrefix)); isProtobuf {
		err = object.Unmarshal(rest)
	} else if bytes.HasPrefix(data, []byte(cborPrefix)) {
		var whole unstructured.Unstructured
		err = cbor.Unmarshal(data, &whole.Object)
		object.APIVersion, object.Kind = whole.GetAPIVersion(), whole.GetKind()
	} else {
		err = kjson.UnmarshalCaseSensitivePreserveInts(data, &object.TypeMeta)
	}
	if err != nil || object.APIVersion == "" || object.Kind == "" {
		return Form{Key: keyconfig.Plaintext(), Proof: Unrecognised}
	}
	return Form{Key: keyconfig.Plaintext(), APIVersion: object.APIVersion, Kind: object.Kind}
}
