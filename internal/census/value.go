package census

import (
	"bytes"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime"
	kmsv2 "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"
	kjson "sigs.k8s.io/json"

	"github.com/svm-controller/svm-controller/internal/apiservers"
)

const (
	protobufPrefix = "k8s\x00"
	// maxHeader keeps ciphertext out of a key's name, should a value be damaged.
	maxHeader = 512
)

// formOf reads what the start of a stored value says about it.
func formOf(value []byte) Form {
	if rest, encrypted := bytes.CutPrefix(value, []byte(apiservers.EncryptedPrefix)); encrypted {
		return Form{Key: keyOf(rest)}
	}
	form := Form{Key: apiservers.Plaintext()}
	var object runtime.Unknown
	var err error
	if rest, isProtobuf := bytes.CutPrefix(value, []byte(protobufPrefix)); isProtobuf {
		err = object.Unmarshal(rest)
	} else {
		err = kjson.UnmarshalCaseSensitivePreserveInts(value, &object.TypeMeta)
	}
	if err == nil && object.APIVersion != "" && object.Kind != "" {
		form.APIVersion, form.versionHash = object.APIVersion, VersionHash(object.GroupVersionKind())
	}
	return form
}

// keyOf reads "provider:version:name:". KMS v2 follows that with an envelope, whose key ID is in the clear.
func keyOf(value []byte) apiservers.Key {
	const provider, version, name, payload = 0, 1, 2, 3
	parts := bytes.SplitN(value, []byte(":"), payload+1)
	if len(parts) <= payload || len(parts[provider]) == 0 || len(value)-len(parts[payload]) > maxHeader {
		return apiservers.Key{Provider: "unknown"}
	}
	key := apiservers.Key{Provider: string(parts[provider]), Name: string(parts[name])}
	var envelope kmsv2.EncryptedObject
	if key.Provider == apiservers.KMS && string(parts[version]) == "v2" && proto.Unmarshal(parts[payload], &envelope) == nil {
		key.IDHash = apiservers.Hash(envelope.GetKeyID())
	}
	return key
}

// Excludes reports whether objects in this form are certainly stale.
func (q Query) Excludes(form Form) bool {
	return !form.MayBe(q.Key) || form.versionHash != "" && q.VersionHash != "" && form.versionHash != q.VersionHash
}

// versionSeen reports whether Excludes can tell a stale version in this form.
func (q Query) versionSeen(form Form) bool {
	return form.versionHash != "" && q.VersionHash != "" || q.singleVersion() && form.Key != apiservers.Plaintext()
}
