package keyfile

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

const rotationHeader = "apiVersion: v1\nkind: EncryptionConfig\nresources:\n"

var (
	oldSecret = base64.StdEncoding.EncodeToString(bytes.Repeat([]byte("o"), 32))
	anySecret = regexp.MustCompile(`[A-Za-z0-9+/]{43}=`)
)

// rotated takes and returns texts in which OLD stands for a secret. NEW is any other.
func rotated(t *testing.T, text string, key NewKey) (string, error) {
	t.Helper()
	key.Name = "new"
	file, err := WithNewKey([]byte(strings.ReplaceAll(text, "OLD", oldSecret)), key)
	return anySecret.ReplaceAllString(strings.ReplaceAll(string(file), oldSecret, "OLD"), "NEW"), err
}

func TestARotationChangesOnlyTheKeysInAFile(t *testing.T) {
	for name, test := range map[string]struct {
		provider, before, after string
		// middle has the text between before and after: at first, and with the new key.
		middle []string
	}{
		"block": {
			"",
			"- resources: [secrets] # é\n  providers:\n    - aescbc:\n        keys:\n          # ours\n",
			"\n\n    # last\n    - identity: {}\n",
			[]string{
				"          - name: 'a#b' # from May\n            secret: OLD",
				"          - name: new\n            secret: NEW\n          # from May",
			}},
		"no last line end": {"", "- resources: [secrets]\n  providers:\n  - aesgcm:\n      keys:\n", "", []string{
			"      - {name: a, secret: OLD}",
			"      - {name: new, secret: NEW}",
		}},
		"flow": {"", "- {resources: [é], providers: [aescbc: {keys: [", "]}, identity: {}]}\n", []string{
			`{name: "],", secret: OLD}, {name: b, secret: OLD}`,
			`{name: new, secret: NEW}`,
		}},
		"another provider": {
			keyconfig.Secretbox, "- resources: [secrets]\n  providers:\n", "- resources: [events]\n  providers: [identity: {}]\n",
			[]string{
				"  - aescbc:\n      keys: [{name: a, secret: OLD}]\n",
				"  - secretbox:\n      keys:\n      - name: new\n        secret: NEW\n",
			}},
		"turned on": {keyconfig.AESGCM, "- resources: [secrets]\n  providers: [", "]\n", []string{
			"identity: {}",
			"{aesgcm: {keys: [{name: new, secret: NEW}]}}, identity: {}",
		}},
		"alias": {
			"", "- resources: [secrets]\n  providers: &ours\n  - aescbc:\n      keys: [", "]\n- resources: [pods]\n  providers: *ours\n",
			[]string{
				"{name: a, secret: OLD}",
				"{name: new, secret: NEW}",
			}},
	} {
		for saved, save := range map[string]func(string) string{
			"plain":   func(text string) string { return text },
			"Windows": func(text string) string { return byteOrderMark + strings.ReplaceAll(text, "\n", "\r\n") },
		} {
			var want []string
			for _, middle := range test.middle {
				want = append(want, save(rotationHeader+test.before+middle+test.after))
			}
			got, err := rotated(t, want[0], NewKey{Provider: test.provider})
			if diff := cmp.Diff(want[1], got); diff != "" {
				t.Errorf("%s, %s: %v %s", name, saved, err, diff)
			}
		}
	}
}

func TestJSONKeepsItsIndent(t *testing.T) {
	for _, indent := range []string{"", "  ", "\t"} {
		asJSON := func(keys string) string {
			text, _ := yaml.YAMLToJSON([]byte(rotationHeader + "- {resources: [secrets], providers: [aescbc: {keys: [" + keys + "]}]}"))
			var indented bytes.Buffer
			if indent == "" || json.Indent(&indented, text, "", indent) != nil {
				return string(text)
			}
			return indented.String()
		}
		const old, added = `{name: "08:30", secret: OLD}`, "{name: new, secret: NEW}"
		got, err := rotated(t, asJSON(old), NewKey{})
		if diff := cmp.Diff(asJSON(added), got); diff != "" {
			t.Errorf("%q: %v %s", indent, err, diff)
		}
	}
}

func TestWhichRulesAreRotated(t *testing.T) {
	spell := strings.NewReplacer(
		"A", "aescbc: {keys: [{name: a, secret: OLD}]}", "B", "aesgcm: {keys: [{name: b, secret: OLD}]}", "I", "identity: {}",
		"V", `kms: {apiVersion: v2, name: vault, endpoint: "unix:///a"}`, "W", `kms: {name: legacy, endpoint: "unix:///a"}`)
	for _, test := range []struct{ rules, provider, want string }{
		{"A,I A", "", "[aescbc:new identity] [aescbc:new]"},
		{"A,B B,A", "", "[aescbc:new] [aesgcm:new-2]"},
		{"I,A A", "", "[identity] [aescbc:new]"},
		{"I I", "", "[secretbox:new identity] [secretbox:new identity]"},
		{"V,A A", "", "[kms:vault] [aescbc:new]"},
		{"V,A", "", ""},
		{"V", keyconfig.AESGCM, "[aesgcm:new]"},
		{"A A", keyconfig.KMS, "[kms:new] [kms:new-2]"},
		{"W", "", "KMS v1"},
		{"W", keyconfig.Secretbox, "[secretbox:new]"},
	} {
		text, got := rotationHeader, ""
		for i, rule := range strings.Fields(test.rules) {
			text += fmt.Sprintf("- {resources: [r%d], providers: [%s]}\n", i, spell.Replace(rule))
		}
		file, err := WithNewKey(
			[]byte(strings.ReplaceAll(text, "OLD", oldSecret)),
			NewKey{Name: "new", Provider: test.provider, KMSEndpoint: "unix:///b"},
		)
		if file != nil {
			last, _ := Parse(file)
			for _, entry := range last.Entries {
				got = strings.TrimSpace(fmt.Sprint(got, " ", last.Keys(entry)))
			}
		}
		if err == nil && got != test.want || err != nil && (test.want == "" || !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%s: got %q, %v, want %q", test.rules, got, err, test.want)
		}
	}
}

func TestAFileThatCannotBeEditedIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"- {resources: [secrets], providers: [aescbc: {keys: [{name: a, secret: REDACTED}]}]}":                                                                                 "placeholder",
		"- {resources: [a], providers: [aescbc: {keys: [{name: a, secret: &s OLD}]}]}\n- {resources: [b], providers: [identity: {}, aesgcm: {keys: [{name: b, secret: *s}]}]}": "in place",
		"- resources: [secrets]\r  providers:\r  - aescbc:\r      keys:\r      - {name: a, secret: OLD}\r":                                                                     "in place",
	} {
		if _, err := rotated(t, rotationHeader+text, NewKey{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestEachRotationHasItsOwnSecret(t *testing.T) {
	text := rotationHeader + "- {resources: [secrets], providers: [aescbc: {keys: [{name: a, secret: " + oldSecret + "}]}]}"
	secrets := map[string]int{}
	for range 2 {
		file, _ := WithNewKey([]byte(text), NewKey{Name: "new"})
		for _, secret := range anySecret.FindAllString(string(file), -1) {
			secrets[secret]++
		}
	}
	if len(secrets) != 2 {
		t.Errorf("two rotations of one key have %d secrets", len(secrets))
	}
}
