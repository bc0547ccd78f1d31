package assurance

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-base/version"

	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
	"github.com/svm-controller/svm-controller/internal/verdict"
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
	file, err := keyfile.Parse([]byte(text))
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
		want    verdict.Verdict
		mention string
	}{
		{setOf("secrets", "k1", etcd.Readable), file, verdict.Fine, ""},
		{exposed, file, verdict.Fine, "in plaintext, although"},
		{setOf("gone", "identity", etcd.Abandoned), file, verdict.Fine, "does not read"},
		{setOf("secrets", "k1", etcd.NotTried), nil, verdict.Fine, ""},
		{setOf("secrets", "k1", etcd.NotTried), file, verdict.Unknown, ""},
		{setOf("secrets", "k0", etcd.MissingKey), file, verdict.Unsafe, "Put aescbc:k0 back"},
		{setOf("secrets", "identity", etcd.MissingKey), file, verdict.Unsafe, "Add identity"},
		{setOf("configmaps", "k1", etcd.MissingKey), file, verdict.Unsafe, "decrypt them first"},
		{setOf("secrets", "k1", etcd.WrongKey), file, verdict.Unsafe, "does not decrypt"},
		{setOf("secrets", "k1", etcd.Damaged), file, verdict.Unsafe, "cannot be decoded"},
		{setOf("jobs", "identity", etcd.RemovedVersion), nil, verdict.Unsafe, "cannot decode"},
		{setOf("a.example.com", "identity", etcd.VersionNotInCRD), nil, verdict.Unsafe, "back into the CRD"},
		{setOf("secrets", "k1", "unlisted"), file, verdict.Unsafe, "unlisted"},
	} {
		got, text := JudgeContents(etcd.Summary{Sets: []etcd.ValueSet{fine, test.set}}, test.file), ""
		for _, problem := range got.Problems {
			text += problem.Finding.Message + problem.Finding.Remedy.Action
		}
		if expectText(t, string(test.set.State), text, test.mention); got.Verdict != test.want {
			t.Errorf("%s: %s, want %s", test.set.State, got.Verdict, test.want)
		}
		if want := test.set.State == etcd.NotTried && test.file == nil; got.NotDecrypted != want {
			t.Errorf("%s: NotDecrypted is %t", test.set.State, got.NotDecrypted)
		}
	}
	if got := JudgeContents(etcd.Summary{}, file).Verdict; got != verdict.Unknown {
		t.Errorf("nothing at all is %s", got)
	}
}

func TestTheDecoderReleaseIsThatOfTheLibraries(t *testing.T) {
	if decoderRelease != version.DefaultKubeBinaryVersion {
		t.Errorf("messages name Kubernetes %s, and the libraries are of %s", decoderRelease, version.DefaultKubeBinaryVersion)
	}
}
