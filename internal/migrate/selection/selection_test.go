package selection

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func TestKeysFor(t *testing.T) {
	file, err := keyfile.Read(strings.NewReader(`
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- {resources: [secrets, events], providers: [{aesgcm: {keys: [{name: k2, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]}
- {resources: [configmaps], providers: [{kms: {apiVersion: v2, name: vault, endpoint: "unix:///unused.sock"}}]}
- {resources: [pods], providers: [{identity: {}}]}
`))
	if err != nil {
		t.Fatal(err)
	}
	named := svmv1.Encryption{KeyName: "k1", Provider: "aescbc", ConfigHash: "abc"}
	fromFile := Keys{File: file, Encryption: svmv1.Encryption{KMSKeyID: "7"}}
	for _, test := range []struct {
		keys     Keys
		resource string
		want     svmv1.Encryption
	}{
		{Keys{}, "secrets", svmv1.Encryption{}},
		{Keys{Encryption: named}, "secrets", named},
		{fromFile, "secrets", svmv1.Encryption{KeyName: "k2", Provider: "aesgcm", ConfigHash: file.Hash}},
		{fromFile, "events.events.k8s.io", svmv1.Encryption{KeyName: "k2", Provider: "aesgcm", ConfigHash: file.Hash}},
		{fromFile, "configmaps", svmv1.Encryption{KeyName: "vault", Provider: "kms", KMSKeyID: "7", ConfigHash: file.Hash}},
		{fromFile, "pods", svmv1.Encryption{KeyName: "identity", Provider: "identity", ConfigHash: file.Hash}},
		{fromFile, "nodes", svmv1.Encryption{KeyName: "identity", Provider: "identity", ConfigHash: file.Hash}},
	} {
		if got := test.keys.For(schema.ParseGroupResource(test.resource)); got != test.want {
			t.Errorf("%s: got %+v, want %+v", test.resource, got, test.want)
		}
	}
}

func TestIncludesGroup(t *testing.T) {
	for _, test := range []struct {
		typed []string
		group string
		want  bool
	}{
		{nil, "apps", true},
		{[]string{"Core"}, "", true},
		{[]string{"core"}, "apps", false},
		{[]string{"batch", "Example.com"}, "example.com", true},
		{[]string{"example.com"}, "shop.example.com", false},
	} {
		if got := (Options{Groups: test.typed}).includesGroup(test.group); got != test.want {
			t.Errorf("%q includes %q: got %t", test.typed, test.group, got)
		}
	}
}

func TestOnlyAbsenceCanBeIgnored(t *testing.T) {
	for _, test := range []struct {
		reason          string
		ignore, skipped bool
	}{
		{svmv1.ReasonResourceNotFound, false, false},
		{svmv1.ReasonResourceNotFound, true, true},
		{svmv1.ReasonNotMigratable, true, false},
		{ReasonDiscoveryFailed, true, false},
	} {
		s := selector{Options: Options{IgnoreNotFound: test.ignore}}
		s.fail("widgets", test.reason, "why")
		if len(s.Skipped)+len(s.Resources) != 1 || (len(s.Skipped) == 1) != test.skipped {
			t.Errorf("%+v: got %+v", test, s.Result)
		}
	}
}
