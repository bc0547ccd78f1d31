package config

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

var secrets = schema.GroupResource{Resource: "secrets"}

// fileWith returns a file with one rule, for secrets. Its keys are given as in "aescbc:k1=secret kms:vault=endpoint".
func fileWith(t *testing.T, keys string) *Config {
	t.Helper()
	rule := Rule{Entries: []schema.GroupResource{secrets}}
	for text := range strings.FieldsSeq(keys) {
		name, secret, _ := strings.Cut(text, "=")
		key := &RuleKey{Key: Expectation{KeyName: name}.Key()}
		if key.Provider == KMS {
			key.Plugin = &Plugin{APIVersion: "v2", Endpoint: secret}
		} else {
			key.SecretHash = secret
		}
		rule.Keys = append(rule.Keys, key)
	}
	file, err := New([]Rule{rule}, Origin{})
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestWhatOneFileLosesOfAnother(t *testing.T) {
	for _, test := range []struct {
		running, next string
		want          Loss
	}{
		{running: "aescbc:k1=a", next: "aescbc:k2=b aescbc:k1=a"},
		{running: "aescbc:k1=a", next: "aescbc:k2=a", want: NoKey},
		{running: "aescbc:k1=a", next: "aesgcm:k1=a", want: NoKey},
		{running: "aescbc:k1=a identity", next: "aescbc:k1=a", want: NoKey},
		{running: "aescbc:k1=a", next: "aescbc:k1=b", want: OtherSecret},
		{running: "aescbc:k1=a", next: "aescbc:k1=b aescbc:k1=a", want: Shadowed},
		{running: "aescbc:k1=b aescbc:k1=a", next: "aescbc:k1=b aescbc:k1=a"},
		{running: "aesgcm:k1=a", next: "aesgcm:k1=b aesgcm:k1=a"},
		{running: "kms:vault=/a", next: "kms:vault=/b", want: OtherPlugin},
	} {
		var got Loss
		for _, lost := range fileWith(t, test.next).Loses(fileWith(t, test.running), secrets) {
			got += lost.Loss
		}
		if got != test.want {
			t.Errorf("from %q to %q: got %q, want %q", test.running, test.next, got, test.want)
		}
	}
	if got := new(Config).LosesWritesOf(fileWith(t, "aescbc:k1=a"), secrets); got != NoRule {
		t.Errorf("a file without a rule: got %q", got)
	}
}

func TestWhichWritesShowAnotherFile(t *testing.T) {
	current := fileWith(t, "aescbc:k1=a aescbc:k0=c")
	next := fileWith(t, "aescbc:k2=b")
	for written, want := range map[string]bool{
		"aescbc:k1": false,
		"aescbc:k2": false,
		"k1":        false,
		"identity":  false,
		"aescbc:k0": true,
		"aesgcm:k1": true,
	} {
		if _, got := ForeignKey([]Key{Expectation{KeyName: written}.Key()}, current, next); got != want {
			t.Errorf("%s: foreign is %t", written, got)
		}
	}
}
