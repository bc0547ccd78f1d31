package etcd

import (
	"bytes"
	"crypto/aes"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
)

func secretOf(letter string) []byte { return bytes.Repeat([]byte(letter), 32) }

// fileOf takes rules in which $a and $b stand for secrets.
func fileOf(t *testing.T, rules string) *keyconfig.Config {
	t.Helper()
	secrets := strings.NewReplacer(
		"$a",
		base64.StdEncoding.EncodeToString(secretOf("a")),
		"$b",
		base64.StdEncoding.EncodeToString(secretOf("b")),
	)
	file, err := keyfile.Parse([]byte("apiVersion: v1\nkind: EncryptionConfig\nresources: [" + secrets.Replace(rules) + "]"))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// sealed encrypts under the secret $a.
func sealed(t *testing.T, provider, name, path, plaintext string) string {
	t.Helper()
	block, _ := aes.NewCipher(secretOf("a"))
	transformer := aestransformer.NewCBCTransformer(block)
	if provider == keyconfig.AESGCM {
		transformer, _ = aestransformer.NewGCMTransformer(block)
	}
	ciphertext, err := transformer.TransformToStorage(t.Context(), []byte(plaintext), value.DefaultContext("/registry/"+path))
	if err != nil {
		t.Fatal(err)
	}
	return "k8s:enc:" + provider + ":v1:" + name + ":" + string(ciphertext)
}

func asProtobuf(apiVersion, kind, raw string) string {
	data, _ := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: []byte(raw)}).Marshal()
	return protobufPrefix + string(data)
}

func describe(t *testing.T, source values, file *keyconfig.Config) (lines []string) {
	t.Helper()
	summary, err := Summarize(t.Context(), source, file)
	if err != nil {
		t.Fatal(err)
	}
	for _, set := range summary.Sets {
		lines = append(
			lines,
			strings.Join(
				strings.Fields(fmt.Sprintf(
					"%s %s %s %s %d/%d",
					set.Name(),
					set.Key,
					set.APIVersion,
					set.State,
					len(set.Paths),
					set.Objects,
				)),
				" ",
			),
		)
	}
	return lines
}

func TestStateOfEachValue(t *testing.T) {
	secret := asProtobuf("v1", "Secret", "")
	file := fileOf(t, `{resources: [secrets, services], providers: [aesgcm: {keys: [{name: g, secret: $a}, {name: blank, secret: ""}]},
		aescbc: {keys: [{name: c, secret: $a}]}, kms: {apiVersion: v2, name: vault, endpoint: "unix:///absent"}]},
		{resources: [pods], providers: [aescbc: {keys: [{name: c, secret: $a}]}, identity: {}]}`)
	for _, test := range []struct{ path, value, want string }{
		{"secrets/a/b", sealed(t, "aesgcm", "g", "secrets/a/b", secret), "secrets aesgcm:g v1 Readable 0/1"},
		{"secrets/a/moved", sealed(t, "aesgcm", "g", "secrets/a/b", secret), "secrets aesgcm:g WrongKey 1/1"},
		{"secrets/a/b", sealed(t, "aesgcm", "g", "secrets/a/b", "garbage"), "secrets aesgcm:g Damaged 1/1"},
		{"secrets/a/b", sealed(t, "aescbc", "c", "", asProtobuf("v1", "Secret", "\xff")), "secrets aescbc:c v1 Damaged 1/1"},
		{"secrets/a/b", "k8s:enc:aescbc:v1:c:0123456789abcdef", "secrets aescbc:c WrongKey 1/1"},
		{"secrets/a/b", sealed(t, "aescbc", "g", "", secret), "secrets aescbc:g MissingKey 1/1"},
		{"secrets/a/b", "k8s:enc:aesgcm:v1:blank:\x01", "secrets aesgcm:blank NotTried 0/1"},
		{"secrets/a/b", "k8s:enc:kms:v2:vault:\x01", "secrets kms:vault NotTried 0/1"},
		{
			"secrets/a/b",
			"k8s:enc:secretbox:v1:key-2026-03-14T08:30:00+01:00:\x01",
			"secrets secretbox:key-2026-03-14T08:30:00+01:00 MissingKey 1/1",
		},
		{"secrets/a/b", "k8s:enc:", "secrets unknown MissingKey 1/1"},
		{"secrets/a/b", secret, "secrets identity MissingKey 1/1"},
		{"pods/a/exposed", asProtobuf("v1", "Pod", ""), "pods identity v1 Readable 1/1"},
		{"configmaps/a/b", sealed(t, "aescbc", "c", "", secret), "configmaps aescbc:c MissingKey 1/1"},
		{"configmaps/a/b", `{"apiVersion":"v1","kind":"ConfigMap"}`, "configmaps identity v1 Readable 0/1"},
		{"configmaps/a/b", `{"apiVersion":"v1","kind":"ConfigMap","data":7}`, "configmaps identity v1 Damaged 1/1"},
		{"configmaps/a/b", "", "configmaps identity Damaged 1/1"},
		{"ranges/servicenodeports", asProtobuf("v1", "RangeAllocation", ""), "ranges identity v1 Readable 0/1"},
		{
			"resourceclaims/a/b",
			asProtobuf("resource.k8s.io/v1alpha2", "ResourceClaim", ""),
			"resourceclaims.resource.k8s.io identity resource.k8s.io/v1alpha2 RemovedVersion 1/1",
		},
		{
			"resourceclaims/a/b",
			asProtobuf("resource.k8s.io/v1alpha3", "ResourceClaim", ""),
			"resourceclaims.resource.k8s.io identity resource.k8s.io/v1alpha3 RemovedVersion 1/1",
		},
		{"cronjobs/a/b", asProtobuf("batch/v1beta1", "CronJob", ""), "cronjobs.batch identity batch/v1beta1 Readable 0/1"},
		{
			"podsecuritypolicy/a",
			asProtobuf("policy/v1beta1", "PodSecurityPolicy", ""),
			"podsecuritypolicy identity policy/v1beta1 Abandoned 1/1",
		},
		{
			"example.com/widgets/a",
			`{"apiVersion":"example.com/v1","kind":"Widget"}`,
			"widgets.example.com identity example.com/v1 Abandoned 1/1",
		},
		{"health", `{"health":"true"}`, ""},
	} {
		if got := strings.Join(describe(t, values{test.path: test.value}, file), "; "); got != test.want {
			t.Errorf("%s: got %q, want %q", test.path, got, test.want)
		}
	}
}

func TestCustomResourcesAreHeldAgainstTheirCRD(t *testing.T) {
	const crds = "apiextensions.k8s.io/customresourcedefinitions/"
	got := describe(t, values{
		"a.example/widgets/old":    `{"apiVersion":"a.example/v1","kind":"Widget"}`,
		"a.example/widgets/new":    `{"apiVersion":"a.example/v2","kind":"Widget"}`,
		crds + "widgets.a.example": `{"apiVersion":"apiextensions.k8s.io/v1beta1","kind":"CustomResourceDefinition","metadata":{"name":"widgets.a.example"},"spec":{"group":"a.example","versions":[{"name":"v2"}]}}`,
		"z.example/gadgets/one":    `{"apiVersion":"z.example/v1","kind":"Gadget"}`, crds + "gadgets.z.example": "k8s:enc:aesgcm:v1:k:\x01",
	}, nil)
	want := []string{
		"customresourcedefinitions.apiextensions.k8s.io aesgcm:k NotTried 0/1",
		"customresourcedefinitions.apiextensions.k8s.io identity apiextensions.k8s.io/v1beta1 Readable 0/1",
		"gadgets.z.example identity z.example/v1 Readable 0/1",
		"widgets.a.example identity a.example/v1 VersionNotInCRD 1/1",
		"widgets.a.example identity a.example/v2 Readable 0/1",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAWrongAESCBCSecretReadsNothingAndHidesTheRightOne(t *testing.T) {
	const n = 8000 // About 31 of them pass the padding check.
	source := values{}
	for i := range n {
		source[fmt.Sprint("secrets/a/", i)] = sealed(t, "aescbc", "k", "", asProtobuf("v1", "Secret", ""))
	}
	wrong := describe(t, source, fileOf(t, `{resources: [secrets], providers: [aescbc: {keys: [{name: k, secret: $b}]}]}`))
	if diff := cmp.Diff([]string{"secrets aescbc:k WrongKey 8000/8000"}, wrong); diff != "" {
		t.Error(diff)
	}
	both := describe(
		t,
		source,
		fileOf(t, `{resources: [secrets], providers: [aescbc: {keys: [{name: k, secret: $b}, {name: k, secret: $a}]}]}`),
	)
	if len(both) != 2 || !strings.Contains(both[0], "WrongKey") || !strings.Contains(both[1], "Readable") {
		t.Errorf("with the wrong secret first: %q", both)
	}
}

func TestCiphertextDoesNotLengthenAName(t *testing.T) {
	got := describe(t, values{"secrets/a/1": "k8s:enc:aesgcm:v1:k:\x01", "secrets/a/2": "k8s:enc:aesgcm:v1:k:ab:\x01"}, nil)
	if diff := cmp.Diff([]string{"secrets aesgcm:k NotTried 0/2"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestUndecryptableMeansThatNoKeyOfTheFileWill(t *testing.T) {
	encrypted := sealed(t, "aescbc", "k", "", asProtobuf("v1", "Secret", ""))
	rule := func(resource, name, secret string) string {
		return fmt.Sprintf("{resources: [%s], providers: [aescbc: {keys: [{name: %s, secret: %s}]}]},", resource, name, secret)
	}
	for rules, want := range map[string]bool{
		rule("secrets", "other", "$b"):                             true,
		rule("secrets", "k", "$b"):                                 true,
		rule("secrets", "k", "$a"):                                 false,
		rule("secrets", "renamed", "$a"):                           false,
		rule("pods", "k", "$a"):                                    false,
		rule("secrets", "k", "$b") + rule("pods", "k", "$a"):       false,
		rule("secrets", "k", "$b") + rule("pods", "k", "REDACTED"): false,
	} {
		summary, err := Summarize(
			t.Context(),
			values{"secrets/a/b": encrypted, "secrets/a/plain": asProtobuf("v1", "Secret", "")},
			fileOf(t, rules),
		)
		if err != nil || summary.Sets[0].Undecryptable != want || summary.Sets[1].Undecryptable {
			t.Errorf("%s: got %+v, %v", rules, summary.Sets, err)
		}
	}
}

func TestAFormAndAClassOfOneValue(t *testing.T) {
	const path = "secrets/a/b"
	value := sealed(t, "aesgcm", "k", path, asProtobuf("v1", "Secret", ""))
	for _, test := range []struct {
		keys  string
		proof Proof
		state State
	}{
		{keys: "{name: k, secret: $a}", proof: Decrypted, state: Readable},
		{keys: "{name: k, secret: $b}, {name: k, secret: $a}", proof: Decrypted, state: Readable},
		{keys: "{name: k, secret: $b}", proof: WrongSecret, state: WrongKey},
		{keys: "{name: k, secret: REDACTED}", proof: ByName, state: NotTried},
		{keys: "{name: other, secret: $a}", proof: ByName, state: MissingKey},
	} {
		file := fileOf(t, "{resources: [secrets], providers: [aesgcm: {keys: ["+test.keys+"]}]}")
		summary, err := Summarize(t.Context(), values{path: value}, file)
		if err != nil {
			t.Fatal(err)
		}
		class := summary.Sets[0].Class
		form := Decoder{File: file, Prefix: summary.Prefix}.FormOf(t.Context(), class.Resource, Value{Path: path, Data: []byte(value)})
		if form.Key != class.Key || form.Proof != test.proof || class.State != test.state {
			t.Errorf("%s: got %+v and %+v", test.keys, form, class)
		}
	}
}
