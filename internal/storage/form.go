package storage

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kmsv2 "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"
	kjson "sigs.k8s.io/json"

	"github.com/svm-controller/svm-controller/internal/encryption"
)

const (
	protobufPrefix = "k8s\x00"
	// maxHeader keeps ciphertext out of a key's name, should a value be damaged.
	maxHeader = 512
)

// Form is how a value is stored.
type Form struct {
	Key encryption.Key
	// APIVersion and Kind are known only for values that are read from a Source and not encrypted.
	APIVersion, Kind string
}

// VersionHash returns the storageVersionHash that discovery shows for a storage version.
func VersionHash(stored schema.GroupVersionKind) string {
	sum := sha256.Sum256([]byte(stored.Group + "/" + stored.Version + "/" + stored.Kind))
	return base64.StdEncoding.EncodeToString(sum[:8])
}

// FormOf reads what the start of a stored value says about it.
func FormOf(value []byte) Form {
	if rest, encrypted := bytes.CutPrefix(value, []byte(encryption.Prefix)); encrypted {
		return Form{Key: keyOf(rest)}
	}
	form := Form{Key: encryption.Plaintext()}
	var object runtime.Unknown
	var err error
	if rest, isProtobuf := bytes.CutPrefix(value, []byte(protobufPrefix)); isProtobuf {
		err = object.Unmarshal(rest)
	} else {
		err = kjson.UnmarshalCaseSensitivePreserveInts(value, &object.TypeMeta)
	}
	if err == nil && object.APIVersion != "" && object.Kind != "" {
		form.APIVersion, form.Kind = object.APIVersion, object.Kind
	}
	return form
}

// keyOf reads "provider:version:name:". KMS v2 follows that with an envelope, whose key ID is in the clear.
func keyOf(value []byte) encryption.Key {
	const provider, version, name, payload = 0, 1, 2, 3
	parts := bytes.SplitN(value, []byte(":"), payload+1)
	if len(parts) <= payload || len(parts[provider]) == 0 || len(value)-len(parts[payload]) > maxHeader {
		return encryption.Key{Provider: "unknown"}
	}
	key := encryption.Key{Provider: string(parts[provider]), Name: string(parts[name])}
	var envelope kmsv2.EncryptedObject
	if key.Provider == encryption.KMS && string(parts[version]) == "v2" && proto.Unmarshal(parts[payload], &envelope) == nil {
		key.IDHash = encryption.Hash(envelope.GetKeyID())
	}
	return key
}
