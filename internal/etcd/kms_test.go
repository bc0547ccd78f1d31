package etcd

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	kmsv2 "k8s.io/apiserver/pkg/storage/value/encrypt/envelope/kmsv2/v2"
)

func TestKMSKeyIDAgreesWithTheServersType(t *testing.T) {
	whole, err := proto.Marshal(&kmsv2.EncryptedObject{
		EncryptedData:          []byte("\x12\x05decoy"),
		KeyID:                  "key-7",
		EncryptedDEKSource:     []byte("seed"),
		Annotations:            map[string][]byte{"kms.example.com": []byte("\xff")},
		EncryptedDEKSourceType: kmsv2.EncryptedDEKSourceType_HKDF_SHA256_XNONCE_AES_GCM_SEED,
	})
	if err != nil {
		t.Fatal(err)
	}
	if got := kmsKeyID(whole); got != "key-7" {
		t.Fatalf("got %q", got)
	}
	// Every truncation, and every change of one byte.
	var damaged [][]byte
	for at := range whole {
		damaged = append(damaged, whole[:at])
		for replacement := range 256 {
			changed := slices.Clone(whole)
			changed[at] = byte(replacement)
			damaged = append(damaged, changed)
		}
	}
	for _, data := range damaged {
		var decoded kmsv2.EncryptedObject
		want := ""
		if proto.Unmarshal(data, &decoded) == nil {
			want = decoded.GetKeyID()
		}
		if got := kmsKeyID(data); got != want {
			t.Errorf("%q: got %q, want %q", data, got, want)
		}
	}
}
