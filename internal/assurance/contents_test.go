package assurance

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// fileOfRules takes rules such as "secrets,pods=k2,k1,identity". A key is aescbc, or KMS v2 as
// "name@socket", or KMS v1 as "name@@socket". A star after its name gives it another secret.
func fileOfRules(rules ...string) *keyconfig.Config {
	text := "apiVersion: v1\nkind: EncryptionConfig\nresources:\n"
	for _, rule := range rules {
		resources, keys, _ := strings.Cut(rule, "=")
		text += fmt.Sprintf("- resources: ['%s']\n  providers:\n", strings.ReplaceAll(resources, ",", "','"))
		for key := range strings.SplitSeq(keys, ",") {
			switch name, socket, isKMS := strings.Cut(key, "@"); {
			case key == "identity":
				text += "  - identity: {}\n"
			case isKMS:
				text += fmt.Sprintf("  - kms: {apiVersion: v%d, name: %s, endpoint: 'unix:///%s'}\n", 2-strings.Count(socket, "@"), name, strings.Trim(socket, "@"))
			default:
				secret := base64.StdEncoding.EncodeToString(bytes.Repeat([]byte(key), 32)[:32])
				text += fmt.Sprintf("  - aescbc: {keys: [{name: %s, secret: %s}]}\n", strings.TrimSuffix(key, "*"), secret)
			}
		}
	}
	file, err := keyconfig.Parse([]byte(text))
	if err != nil {
		panic(err)
	}
	return file
}

// setOf counts three values. The key is named as in fileOfRules.
func setOf(resource, key string, state etcd.State) etcd.ValueSet {
	class := etcd.Class{Resource: schema.ParseGroupResource(resource), Key: aescbc(key), State: state}
	if name, _, isKMS := strings.Cut(key, "@"); isKMS {
		class.Key = keyconfig.Key{Provider: keyconfig.KMS, Name: name, IDHash: "sha256:1"}
	} else if key == "identity" {
		class.Key = keyconfig.Plaintext()
	}
	return etcd.ValueSet{Class: class, Objects: 3}
}

func TestReadableIsEarned(t *testing.T) {
	file, fine := fileOfRules("secrets=k1"), setOf("pods", "identity", etcd.Readable)
	exposed := setOf("secrets", "identity", etcd.Readable)
	exposed.Exposed = true
	for _, test := range []struct {
		set     etcd.ValueSet
		file    *keyconfig.Config
		want    Readability
		mention string
	}{
		{setOf("secrets", "k1", etcd.Readable), file, AllReadable, ""},
		{exposed, file, AllReadable, "in plaintext, although"},
		{setOf("gone", "identity", etcd.Abandoned), file, AllReadable, "does not read"},
		{setOf("secrets", "k1", etcd.NotTried), nil, NotDecrypted, ""},
		{setOf("secrets", "k1", etcd.NotTried), file, NotAllTried, ""},
		{setOf("secrets", "k0", etcd.MissingKey), file, Unreadable, "Keep aescbc:k0"},
		{setOf("secrets", "identity", etcd.MissingKey), file, Unreadable, "Add identity"},
		{setOf("configmaps", "k1", etcd.MissingKey), file, Unreadable, "decrypt them first"},
		{setOf("secrets", "k1", etcd.WrongKey), file, Unreadable, "does not decrypt"},
		{setOf("secrets", "k1", etcd.Damaged), file, Unreadable, "cannot be decoded"},
		{setOf("jobs", "identity", etcd.RemovedVersion), nil, Unreadable, "cannot decode"},
		{setOf("a.example.com", "identity", etcd.VersionNotInCRD), nil, Unreadable, "back into the CRD"},
		{setOf("secrets", "k1", "unlisted"), file, Unreadable, "unlisted"},
	} {
		got, text := JudgeContents(etcd.Summary{Sets: []etcd.ValueSet{fine, test.set}}, test.file), ""
		for _, problem := range got.Problems {
			text += problem.Message + problem.Advice
		}
		if expectText(t, string(test.set.State), text, test.mention); got.Verdict != test.want {
			t.Errorf("%s: %s, want %s", test.set.State, got.Verdict, test.want)
		}
	}
	if got := JudgeContents(etcd.Summary{}, file).Verdict; got != NotAllTried {
		t.Errorf("nothing at all is %s", got)
	}
}
