package keyfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

const (
	secret = "c2VjcmV0IGlzIHNlY3VyZQ=="
	header = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
	sample = header + `- resources: [events]
  providers: [{identity: {}}]
- resources: [secrets, gone.example.com]
  providers:
  - aesgcm: {keys: [{name: k2, secret: ` + secret + `}, {name: k1, secret: REDACTED}]}
  - identity: {}
- resources: [secrets, "*.apps"]
  providers: [{kms: {apiVersion: v2, name: vault, endpoint: "unix:///kms.sock"}}]
`
)

func read(t *testing.T, text string) *keyconfig.Config {
	t.Helper()
	config, err := Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return config
}

// savedForms returns a text as editors, Windows and other tools save it.
func savedForms(text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	littleEndian, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	bigEndian, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	asJSON, _ := yaml.YAMLToJSON([]byte(text))
	return map[string]string{
		"clean":                text,
		"CRLF":                 crlf,
		"CR":                   strings.ReplaceAll(text, "\n", "\r"),
		"BOM":                  byteOrderMark + text,
		"UTF-16":               littleEndian,
		"UTF-16, big-endian":   bigEndian,
		"a comment in Latin-1": "# cl\xe9s\n" + text,
		"no last line end":     strings.TrimSuffix(text, "\n"),
		"blank lines":          "\n" + strings.ReplaceAll(text, "\n", " \n\n"),
		"document separators":  "# keys\n---\n" + text + "---\n",
		"the first header":     strings.Replace(text, header, rotationHeader, 1),
		"JSON":                 strings.ReplaceAll(string(asJSON), "/", `\/`),
		"JSON from Windows":    byteOrderMark + string(asJSON) + "\r\n",
	}
}

func TestSecretsHoweverTheFileWasSaved(t *testing.T) {
	whole := strings.Replace(sample, "REDACTED", secret, 1)
	secrets := schema.GroupResource{Resource: "secrets"}
	for name, text := range savedForms(whole) {
		if lost := read(t, text).Loses(read(t, whole), secrets); len(lost) > 0 {
			t.Errorf("%s: it loses %v", name, lost)
		}
	}
}

func TestWriteKeysHoweverTheFileWasSaved(t *testing.T) {
	want := map[string]string{
		"secrets":              "aesgcm:k2 true",
		"deployments.apps":     "kms:vault true",
		"events.events.k8s.io": "identity true",
		"configmaps":           "identity false",
	}
	for name, text := range savedForms(sample) {
		config := read(t, text)
		got := map[string]string{}
		for resource := range want {
			key, covered := config.WriteKey(schema.ParseGroupResource(resource))
			got[resource] = fmt.Sprint(key, covered)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		if strings.Contains(fmt.Sprintf("%#v", config), secret) {
			t.Errorf("%s: the config keeps key material", name)
		}
	}
}

func TestSelectNamesWhatCannotBeReached(t *testing.T) {
	var stores []catalog.Resource
	for _, name := range []string{"secrets", "configmaps", "deployments.apps"} {
		stores = append(
			stores,
			catalog.Resource{
				GVR:   schema.ParseGroupResource(name).WithVersion("v1"),
				Kind:  "Deployment",
				Verbs: []string{"get", "list", "patch"},
			},
		)
	}
	down := errors.New("unavailable")
	covered, unreachable := read(t, sample).Select(
		stores,
		map[schema.GroupVersion]error{{Group: "apps", Version: "v2"}: down, {Group: "metrics.k8s.io", Version: "v1"}: down},
	)
	if got := fmt.Sprint(covered); got != "[secrets deployments.apps]" {
		t.Errorf("covered %s", got)
	}
	want := []string{"apps/v2 (its discovery failed)", "events (not served by the API)", "gone.example.com (not served by the API)",
		"ControllerRevision.apps (not served by the API)", "DaemonSet.apps (not served by the API)", "ReplicaSet.apps (not served by the API)", "StatefulSet.apps (not served by the API)"}
	slices.Sort(want)
	if diff := cmp.Diff(want, unreachable); diff != "" {
		t.Error(diff)
	}
}

func TestErrorsNameTheCauseAndNeverASecret(t *testing.T) {
	rule := func(resources, providers string) string {
		return header + "- resources: [" + resources + "]\n  providers: [" + providers + "]\n"
	}
	for _, test := range []struct{ text, want string }{
		{"", "not an EncryptionConfiguration"},
		{"kind: Secret\ndata: " + secret, "not an EncryptionConfiguration"},
		{header + "\t- " + secret, "line 4"},
		{header + "- !!int " + secret, "not valid YAML"},
		{header, "at least one"},
		{strings.Repeat("#", maxBytes+1), "1 MiB"},
		{header + "- &a " + strings.Repeat("x", 1<<17) + "\n" + strings.Repeat("- *a\n", 100), "aliases"},
		{header + "- &a [*a]", "aliases"},
		{rule("secrets", ""), "resources[0].providers: at least one"},
		{rule("secrets", "{identity: }"), "providers[0]: provider does not contain"},
		{rule("secrets", "{identity: {}, aescbc: {keys: [{name: k, secret: "+secret+"}]}}"), "more than one provider"},
		{rule("secrets", "{aescbc: {keys: []}}"), "aescbc.keys: at least one"},
		{rule("secrets", "{aescbc: {keys: [{secret: "+secret+"}]}}"), "keys[0].name"},
		{rule("secrets", "{aescbc: {keys: ["+secret+"]}}"), "wrong type"},
		{
			rule("secrets", "{aescbc: {keys: [{name: k, secret: azIgICAgICA=}]}}"),
			"keys[0].secret: secret is not of the expected length, got 8",
		},
		{rule("secrets", "{secretbox: {keys: [{name: k, secret: "+secret+"}]}}"), "expected length, got 16"},
		{rule("secrets", "{aescbc: {keys: [{name: k, secret: not base64}]}}"), "base64"},
		{rule("secrets", "{aescbc: {keys: [{name: k, secrte: "+secret+"}]}}"), "keys[0].secrte"},
		{rule("secrets", "{aescbc: {keys: [{name: k, \"secret:"+secret+"\"}]}}"), "unknown field"},
		{rule("secrets", "{kms: {name: a, endpoint: \"unix:///a\", timeout: "+secret+"}}"), "timeout"},
		{rule(secret, "{identity: {}}"), "capital letters"},
		{rule(`"*"`, "{identity: {}}"), "*.*"},
		{rule(`"*.*", secrets`, "{identity: {}}"), "masked"},
		{rule(`"*."`, "{identity: {}}") + "- {resources: [secrets], providers: [{identity: {}}]}", "resources[1].resources[0] is masked"},
	} {
		_, err := Read(strings.NewReader(test.text))
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), secret[:6]) {
			t.Errorf("got %v, want an error with %q", err, test.want)
		}
	}
}

func TestOneNameForTwoKeys(t *testing.T) {
	const other = "b3RoZXIgaXMgc2VjdXJlIQ=="
	for secrets, want := range map[[2]string]bool{
		{secret, other}:      true,
		{secret, secret}:     false,
		{`""`, `""`}:         true,
		{secret, "REDACTED"}: true,
	} {
		config := read(
			t,
			header+fmt.Sprintf(
				"- {resources: [secrets], providers: [{aescbc: {keys: [{name: k, secret: %s}, {name: k, secret: %s}]}}]}",
				secrets[0],
				secrets[1],
			),
		)
		if got := config.WriteKeyIsAmbiguous(schema.GroupResource{Resource: "secrets"}); got != want {
			t.Errorf("%v: ambiguous is %t", secrets, got)
		}
	}
}

func TestRefusalOfWhatOnlyReadTakes(t *testing.T) {
	whole := strings.Replace(sample, "REDACTED", secret, 1)
	for text, want := range map[string]string{
		whole: "<nil>", "\ufeff" + strings.ReplaceAll(whole, "\n", "\r\n"): "<nil>",
		sample: "resources[1].providers[0].aesgcm.keys[1].secret", "# cl\xe9s\n" + whole: "UTF-8",
	} {
		if got := fmt.Sprint(read(t, text).Refusal()); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWhichFileAServersHashStandsFor(t *testing.T) {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, test := range map[string]struct {
		ours, servers string
		want          bool
	}{
		"the same bytes":              {ours: sample, servers: sample, want: true},
		"the same bytes from Windows": {ours: byteOrderMark + crlf, servers: byteOrderMark + crlf, want: true},
		"our copy has CRLF":           {ours: crlf, servers: sample, want: true},
		"our copy has a BOM too":      {ours: byteOrderMark + crlf, servers: sample, want: true},
		"our copy is in UTF-16":       {ours: utf16, servers: sample, want: true},
		"our last line has no end":    {ours: strings.TrimSuffix(sample, "\n"), servers: sample, want: true},
		"only the servers' has CRLF":  {ours: sample, servers: crlf},
		"another secret":              {ours: crlf, servers: strings.Replace(sample, "REDACTED", secret, 1)},
		"another comment":             {ours: "# a copy\n" + sample, servers: sample},
	} {
		if got := read(t, test.ours).HasHash(keyconfig.Hash(test.servers)); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
	if read(t, sample).HasHash("") || new(keyconfig.Config).HasHash("") {
		t.Error("a server that shows no hash has loaded the file")
	}
}

func TestNoWildcardCoversWhatIsNoResource(t *testing.T) {
	file := read(t, header+"- {resources: ['*.*'], providers: [identity: {}]}")
	if file.Covers(schema.GroupResource{}) || !file.Covers(schema.GroupResource{Resource: "services"}) {
		t.Error("*.* must cover every resource, and nothing else")
	}
}

func TestUnknownFieldsAreKeptForTheCallerToJudge(t *testing.T) {
	config := read(t, sample+"comment: rotated in March\n")
	err := config.UnknownFields()
	if err == nil || !strings.Contains(err.Error(), "comment") || !config.Covers(schema.GroupResource{Resource: "secrets"}) {
		t.Errorf("got %v", err)
	}
	for release, want := range map[string]bool{"1.30": true, "v1.30.3+k3s1": true, "1.31": false, "": false} {
		if keyconfig.IgnoresUnknownFields(release) != want {
			t.Errorf("%q: want %t", release, want)
		}
	}
}
