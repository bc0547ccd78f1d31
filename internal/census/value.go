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

// header is what the start of a stored value says about it.
type header struct {
	Form
	// versionHash is empty when the value is encrypted, or in an encoding that is not read here.
	versionHash string
}

func readHeader(value []byte) header {
	if rest, encrypted := bytes.CutPrefix(value, []byte(apiservers.EncryptedPrefix)); encrypted {
		return header{Form: Form{Key: keyOf(rest)}}
	}
	h := header{Form: Form{Key: apiservers.Plaintext()}}
	var object runtime.Unknown
	var err error
	if rest, isProtobuf := bytes.CutPrefix(value, []byte(protobufPrefix)); isProtobuf {
		err = object.Unmarshal(rest)
	} else {
		err = kjson.UnmarshalCaseSensitivePreserveInts(value, &object.TypeMeta)
	}
	if err == nil && object.APIVersion != "" && object.Kind != "" {
		h.APIVersion, h.versionHash = object.APIVersion, VersionHash(object.GroupVersionKind())
	}
	return h
}

// keyOf reads "provider:version:name:". KMS v2 follows that with an envelope, whose key ID is in the clear.
func keyOf(value []byte) apiservers.Key {
	const provider, version, name, payload = 0, 1, 2, 3
	parts := bytes.SplitN(value, []byte(":"), payload+1)
	if len(parts) <= payload || len(value)-len(parts[payload]) > maxHeader {
		return apiservers.Key{Provider: "unknown"}
	}
	key := apiservers.Key{Provider: string(parts[provider]), Name: string(parts[name])}
	var envelope kmsv2.EncryptedObject
	if key.Provider == apiservers.KMS && string(parts[version]) == "v2" && proto.Unmarshal(parts[payload], &envelope) == nil {
		key.IDHash = apiservers.Hash(envelope.GetKeyID())
	}
	return key
}

// judge says whether a value is stale and, if it is not, whether its version was seen.
func (q Query) judge(h header) (stale, versionSeen bool) {
	if h.versionHash == "" || q.VersionHash == "" {
		return !h.Is(q.Key), q.singleVersion() && (h.versionHash != "" || h.Key != apiservers.Plaintext())
	}
	return !h.Is(q.Key) || h.versionHash != q.VersionHash, true
}
