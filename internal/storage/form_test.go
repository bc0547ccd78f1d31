package storage

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/encryption"
)

func TestOnlyAVisibleCurrentFormNeedsNoWrite(t *testing.T) {
	version := schema.GroupVersion{Group: "example.com", Version: "v2"}
	widgets := Target{VersionHash: VersionHash(version.WithKind("Widget"))}
	secrets := Target{SingleVersion: true, Key: encryption.Key{Name: "k2"}}
	for _, test := range []struct {
		target      Target
		value       string
		stale, seen bool
	}{
		{widgets, `{"apiVersion":"example.com/v2","kind":"Widget"}`, false, true},
		{widgets, `{"apiVersion":"example.com/v1","kind":"Widget","APIVERSION":"example.com/v2"}`, true, true},
		{widgets, "k8s\x00\x0a\x18\x0a\x0eexample.com/v1\x12\x06Widget", true, true},
		{widgets, "k8s:enc:aescbc:v1:k2:ciphertext", false, false},
		{widgets, "\xd9\xd9\xf7cbor", false, false},
		{widgets, "", false, false},
		{secrets, "k8s:enc:aescbc:v1:k2:cipher:text", false, true},
		{secrets, "k8s:enc:aescbc:v1:k22:ciphertext", true, true},
		{secrets, "k8s:enc:aescbc:v1:" + strings.Repeat("x", maxHeader) + ":", true, true},
		{secrets, "k8s:enc:", true, true},
		{secrets, "k8s\x00", true, false},
	} {
		form := FormOf([]byte(test.value))
		if stale, seen := test.target.Excludes(form), test.target.versionSeen(form); stale != test.stale || seen != test.seen {
			t.Errorf("%q: stale %t, version seen %t", test.value, stale, seen)
		}
	}
}
