package etcd

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
)

func TestOnlyAVisibleCurrentFormNeedsNoWrite(t *testing.T) {
	version := schema.GroupVersion{Group: "example.com", Version: "v2"}
	widgets := Target{VersionHash: VersionHash(version.WithKind("Widget"))}
	secrets := Target{SingleVersion: true, Key: keyconfig.Key{Name: "k2"}}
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
		{widgets, "\xd9\xd9\xf7\xa2\x44kind\x46Widget\x4aapiVersion\x4eexample.com/v1", true, true},
		{widgets, "", false, false},
		{secrets, "k8s:enc:aescbc:v1:k2:cipher:text", false, true},
		{secrets, "k8s:enc:aescbc:v1:k22:ciphertext", true, true},
		{secrets, "k8s:enc:aescbc:v1:" + strings.Repeat("x", maxHeader) + ":", true, true},
		{secrets, "k8s:enc:", true, true},
		{secrets, "k8s\x00", true, false},
	} {
		form := Decoder{}.FormOf(t.Context(), schema.GroupResource{}, Value{Data: []byte(test.value)})
		if stale, seen := test.target.Excludes(form), test.target.versionSeen(form); stale != test.stale || seen != test.seen {
			t.Errorf("%q: stale %t, version seen %t", test.value, stale, seen)
		}
	}
}

func TestNamesWithColons(t *testing.T) {
	const timed = "key-2026-03-14T08:30:00+01:00"
	block := strings.Repeat("\x01", 32)
	for _, test := range []struct {
		known       []string
		value, name string
		proof       Proof
	}{
		{[]string{timed}, "aesgcm:v1:" + timed + ":" + block, timed, ByName},
		{nil, "aescbc:v1:" + timed + ":" + block, timed, ByName},
		{[]string{"key-2026-03-14T08"}, "aescbc:v1:" + timed + ":" + block, timed, ByName},
		{[]string{"key-2026-03-14T08", timed}, "aesgcm:v1:" + timed + ":" + block, timed, ByName},
		{[]string{"a", "a:b"}, "aescbc:v1:a:b:" + block[2:], "a", ByName},
		{[]string{"a", "a:b"}, "aesgcm:v1:a:" + block, "a", ByName},
		{[]string{"a", "a:b"}, "aesgcm:v1:a:b:" + block, "a:b", Ambiguous},
		{[]string{"k"}, "aesgcm:v1:k2:" + block, "k2", ByName},
	} {
		form := Decoder{KeyNames: test.known}.FormOf(
			t.Context(),
			schema.GroupResource{},
			Value{Data: []byte(keyconfig.Prefix + test.value)},
		)
		if form.Key.Name != test.name || form.Proof != test.proof {
			t.Errorf("%q, knowing %q: got %+v", test.value, test.known, form)
		}
	}
}

func FuzzFormOf(f *testing.F) {
	for _, seed := range []string{
		"k8s:enc:aescbc:v1:a:b:0123456789abcdef",
		"k8s:enc:aesgcm:v1:a:",
		"k8s:enc:secretbox:v1:a:",
		"k8s:enc:kms:v2:a:\x12\x01x",
		"k8s\x00",
		"\xd9\xd9\xf7\xa0",
		"{}",
	} {
		f.Add([]byte(seed))
	}
	keys := `{keys: [{name: a, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}`
	file, err := keyfile.Read(strings.NewReader(fmt.Sprintf(
		"apiVersion: v1\nkind: EncryptionConfig\nresources: [{resources: ['*.*'], providers: [aescbc: %[1]s, aesgcm: %[1]s, secretbox: %[1]s]}]",
		keys,
	)))
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		form := Decoder{KeyNames: []string{"a:b"}, File: file}.FormOf(
			t.Context(),
			schema.GroupResource{Resource: "secrets"},
			Value{Data: data},
		)
		inPlaintext := form.Key == keyconfig.Plaintext()
		if bytes.HasPrefix(data, []byte(keyconfig.Prefix)) == inPlaintext || form.Proof == Decrypted || len(form.Key.String()) > 3*maxHeader {
			t.Errorf("got %+v", form)
		}
	})
}
