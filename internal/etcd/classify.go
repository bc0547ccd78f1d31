package etcd

import (
	"bytes"
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	kjson "sigs.k8s.io/json"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

const (
	protobufPrefix = "k8s\x00"
	cborPrefix     = "\xd9\xd9\xf7"
)

// Decoder classifies stored values. The zero value knows no key.
type Decoder struct {
	// KeyNames has the names that are known to be in use. Nothing else marks the end of a name with a colon in it.
	KeyNames []string
	// File, if set, adds its names, and its secrets are tried.
	File *keyconfig.Config
	// Prefix comes before a Path in its etcd key, to which aesgcm binds a value.
	Prefix string
}

// reading is what classify finds out about one value. A Form is the part that a migration
// needs of it, and a Class the part that says whether a server can read the value.
type reading struct {
	encrypted bool
	// header is zero unless the value is encrypted.
	header header
	// key is the one that gave the plaintext, or else the one that the header names.
	key keyconfig.Key
	// err says why a server with the file gets no plaintext, which can happen to a value that is not encrypted too.
	// It is nil, or one of keyconfig's ErrNotTried, ErrMissingKey and ErrWrongKey.
	err error
	// plaintext is nil if the value is encrypted and was not decrypted. Under aescbc it can be garbage.
	plaintext []byte
	// typeMeta is zero unless the plaintext is an object.
	typeMeta runtime.TypeMeta
}

// classify finds a value's key and version, and whether a server with File can decrypt it.
func (d Decoder) classify(ctx context.Context, resource schema.GroupResource, value Value) reading {
	found := reading{encrypted: keyconfig.IsEncrypted(value.Data)}
	switch {
	case d.File != nil:
		found.plaintext, found.key, found.err = d.File.Open(ctx, resource, d.Prefix+value.Path, value.Data)
	case found.encrypted:
		found.err = keyconfig.ErrNotTried
	}
	if found.encrypted {
		found.header = d.headerOf(resource, value.Data)
		if found.err != nil {
			found.key = found.header.key()
		}
	} else {
		found.key = keyconfig.Plaintext()
		found.plaintext = value.Data
	}
	found.typeMeta = typeMetaOf(found.plaintext)
	return found
}

func (r reading) isObject() bool { return r.typeMeta != runtime.TypeMeta{} }

// Plaintext returns a value as it is if it is not encrypted, and otherwise the object that File decrypts it to.
func (d Decoder) Plaintext(ctx context.Context, resource schema.GroupResource, value Value) (_ []byte, readable bool) {
	found := d.classify(ctx, resource, value)
	return found.plaintext, !found.encrypted || found.isObject()
}

func isObject(plaintext []byte) bool { return typeMetaOf(plaintext) != runtime.TypeMeta{} }

// typeMetaOf returns the apiVersion and kind of an object in protobuf, CBOR or JSON, or zero unless it has both.
func typeMetaOf(plaintext []byte) runtime.TypeMeta {
	var object runtime.Unknown
	var err error
	switch {
	case len(plaintext) == 0:
	case bytes.HasPrefix(plaintext, []byte(protobufPrefix)):
		err = object.Unmarshal(plaintext[len(protobufPrefix):])
	case bytes.HasPrefix(plaintext, []byte(cborPrefix)):
		var whole unstructured.Unstructured
		err = cbor.Unmarshal(plaintext, &whole.Object)
		object.TypeMeta = runtime.TypeMeta{APIVersion: whole.GetAPIVersion(), Kind: whole.GetKind()}
	default:
		err = kjson.UnmarshalCaseSensitivePreserveInts(plaintext, &object.TypeMeta)
	}
	if err != nil || object.APIVersion == "" || object.Kind == "" {
		return runtime.TypeMeta{}
	}
	return object.TypeMeta
}
