package etcd

import (
	"context"
	"crypto/sha256"
	"encoding/base64"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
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

// FormOf returns the form of a value of a resource.
func (d Decoder) FormOf(ctx context.Context, resource schema.GroupResource, value Value) Form {
	found := d.classify(ctx, resource, value)
	switch {
	case !found.encrypted && found.isObject():
		return Form{Key: found.key, APIVersion: found.typeMeta.APIVersion, Kind: found.typeMeta.Kind}
	case !found.encrypted:
		return Form{Key: found.key, Proof: Unrecognised}
	case found.isObject():
		return found.header.decryptedBy(found.key)
	}
	return d.formByName(ctx, resource, value, found.header)
}

// formByName is for a value from which a server gets no object. It may be under a key of the file all the
// same, behind an aescbc secret that is tried first and gives garbage. So every secret of its name is tried.
func (d Decoder) formByName(ctx context.Context, resource schema.GroupResource, value Value, header header) Form {
	form := Form{Key: header.key()}
	if header.ambiguous() {
		form.Proof = Ambiguous
	}
	if d.File == nil {
		return form
	}
	for i, name := range header.names {
		key := keyconfig.Key{Provider: header.provider, Name: name}
		tried, decrypted := d.File.Decrypt(ctx, resource, key, d.Prefix+value.Path, header.ciphertextAfter(name), isObject)
		if decrypted {
			return header.decryptedBy(key)
		}
		if tried && i == 0 {
			form.Proof = WrongSecret
		}
	}
	return form
}

// decryptedBy adds the KMS key ID, which a file's key lacks.
func (h header) decryptedBy(key keyconfig.Key) Form {
	key.IDHash = h.key().IDHash
	return Form{Key: key, Proof: Decrypted}
}
