package assurance

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// file makes a rule of each "resource: key key...".
func file(t *testing.T, rules ...string) *keyconfig.Config {
	text := "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
	for _, rule := range rules {
		entry, keys, _ := strings.Cut(rule, ": ")
		text += fmt.Sprintf("- resources: [%q]\n  providers:\n", entry)
		for key := range strings.FieldsSeq(keys) {
			if key == keyconfig.Identity {
				text += "  - identity: {}\n"
			} else {
				text += "  - aescbc: {keys: [{name: " + key + "}]}\n"
			}
		}
	}
	config, err := keyfile.Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return config
}

// In each case the servers have loaded the file, and all Secrets are under k2.
func TestWhichKeysCanGo(t *testing.T) {
	widget := func(form etcd.Form) []etcd.Group {
		return []etcd.Group{{Resource: schema.ParseGroupResource("widgets.x.io"), Form: form, Keys: []string{"/registry/x.io/widgets/a"}}}
	}
	under := func(name string) []etcd.Group { return widget(etcd.Form{Key: aescbc(name)}) }
	plain := widget(etcd.Form{Key: keyconfig.Plaintext(), Kind: "Widget"})
	for name, test := range map[string]struct {
		rules     []string
		elsewhere []etcd.Group
		want      verdict.Verdict
		canGo     string
	}{
		"a finished rotation":            {[]string{"secrets: k2 k1 identity"}, nil, verdict.Fine, "aescbc:k1, identity"},
		"one rule forgotten":             {[]string{"secrets: k2 k1 k0", "*.x.io: k1 k2"}, under("k1"), verdict.Unsafe, "aescbc:k0"},
		"a key for each rule":            {[]string{"secrets: k2 k1", "*.x.io: k3"}, under("k3"), verdict.Fine, "aescbc:k1"},
		"another rule's key":             {[]string{"secrets: k2 k1", "*.x.io: k3"}, under("k2"), verdict.Unsafe, ""},
		"a resource with no rule":        {[]string{"secrets: k2 k1"}, under("k2"), verdict.Unsafe, ""},
		"a wrong secret":                 {[]string{"*.*: k2 k1"}, widget(etcd.Form{Key: aescbc("k2"), Proof: etcd.WrongSecret}), verdict.Unsafe, ""},
		"plaintext that identity reads":  {[]string{"*.*: k2 k1 identity"}, plain, verdict.Fine, "aescbc:k1"},
		"plaintext that nothing reads":   {[]string{"*.*: k2 k1"}, plain, verdict.Unsafe, ""},
		"a rule that does not encrypt":   {[]string{"events: identity", "secrets: k2 k1 identity"}, nil, verdict.Fine, "aescbc:k1"},
		"two blanked keys with one name": {[]string{"secrets: k2 k2 k1"}, nil, verdict.Unknown, ""},
	} {
		config := file(t, test.rules...)
		subject := secrets(keyconfig.Expectation{}.For(schema.GroupResource{Resource: "secrets"}, config))
		servers := state(server(1, config.Hash, 0))
		r := Inventory{
			Scope: Scope{Subjects: []Subject{subject}, File: config, WholeFile: true}, Before: servers, After: servers, FromEtcd: true, Elsewhere: test.elsewhere,
			Resources: []Counted{{Observation: Observation{Subject: subject, State: servers}, Count: etcd.Count{Objects: 1, Forms: map[etcd.Form]int{{Key: aescbc("k2")}: 1}}}},
		}.Report()
		if r.Verdict != test.want || keyList(r.Keys.CanGo) != test.canGo || r.Keys.MustStay[0].Reason == "" {
			t.Errorf("%s: %s %q, with the keys %+v", name, r.Verdict, r.Reasons, r.Keys)
		}
	}
}
