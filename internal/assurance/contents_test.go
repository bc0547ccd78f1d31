package assurance

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// fileOfRules takes rules such as "secrets,pods=k2,k1,identity". A key is aescbc, or KMS v2 as
// "name@socket", or KMS v1 as "name@@socket". A star after its name gives it another secret.
func fileOfRules(rules ...string) *encryption.Config {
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
	file, err := encryption.Parse([]byte(text))
	if err != nil {
		panic(err)
	}
	return file
}

// setOf counts three values. The key is named as in fileOfRules.
func setOf(resource, key string, state storage.State) storage.ValueSet {
	class := storage.Class{Resource: schema.ParseGroupResource(resource), Key: aescbc(key), State: state}
	if name, _, isKMS := strings.Cut(key, "@"); isKMS {
		class.Key = encryption.Key{Provider: encryption.KMS, Name: name, IDHash: "sha256:1"}
	} else if key == "identity" {
		class.Key = encryption.Plaintext()
	}
	return storage.ValueSet{Class: class, Objects: 3}
}

func TestReadableIsEarned(t *testing.T) {
	file, fine := fileOfRules("secrets=k1"), setOf("pods", "identity", storage.Readable)
	exposed := setOf("secrets", "identity", storage.Readable)
	exposed.Exposed = true
	for _, test := range []struct {
		set     storage.ValueSet
		file    *encryption.Config
		want    Readability
		mention string
	}{
		{setOf("secrets", "k1", storage.Readable), file, AllReadable, ""},
		{exposed, file, AllReadable, "in plaintext, although"},
		{setOf("gone", "identity", storage.Abandoned), file, AllReadable, "does not read"},
		{setOf("secrets", "k1", storage.NotTried), nil, NotDecrypted, ""},
		{setOf("secrets", "k1", storage.NotTried), file, NotAllTried, ""},
		{setOf("secrets", "k0", storage.MissingKey), file, Unreadable, "Keep aescbc:k0"},
		{setOf("secrets", "identity", storage.MissingKey), file, Unreadable, "Add identity"},
		{setOf("configmaps", "k1", storage.MissingKey), file, Unreadable, "decrypt them first"},
		{setOf("secrets", "k1", storage.WrongKey), file, Unreadable, "does not decrypt"},
		{setOf("secrets", "k1", storage.Damaged), file, Unreadable, "cannot be decoded"},
		{setOf("jobs", "identity", storage.RemovedVersion), nil, Unreadable, "cannot decode"},
		{setOf("a.example.com", "identity", storage.VersionNotInCRD), nil, Unreadable, "back into the CRD"},
		{setOf("secrets", "k1", "unlisted"), file, Unreadable, "unlisted"},
	} {
		got, text := JudgeContents(storage.Summary{Sets: []storage.ValueSet{fine, test.set}}, test.file), ""
		for _, problem := range got.Problems {
			text += problem.Message + problem.Advice
		}
		if expectText(t, string(test.set.State), text, test.mention); got.Verdict != test.want {
			t.Errorf("%s: %s, want %s", test.set.State, got.Verdict, test.want)
		}
	}
	if got := JudgeContents(storage.Summary{}, file).Verdict; got != NotAllTried {
		t.Errorf("nothing at all is %s", got)
	}
}
