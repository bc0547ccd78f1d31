package assurance

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/storage"
)

func TestDisagreement(t *testing.T) {
	type expect = encryption.Expectation
	widgets := Subject{Resource: resource("widgets.x.io"), StorageVersion: "v2"}
	v2 := storage.VersionHash(schema.GroupVersionKind{Group: "x.io", Version: "v2", Kind: "Widget"})
	for name, test := range map[string]struct {
		Observation
		want string
	}{
		"an upgrade":                  {Observation{VersionHashes: []string{"old", "new"}}, "different versions"},
		"a version that one lacks":    {Observation{VersionHashes: []string{"same", NotServed}}, "1 of 2 API servers serves"},
		"a CRD that one has not seen": {Observation{Subject: widgets, VersionHashes: []string{v2, "old"}}, "1 of 2 API servers stores widgets.x.io as v2"},
		"an unserved storage version": {Observation{Subject: widgets, VersionHashes: []string{"", ""}}, ""},
		"different keys":              {Observation{WriteKeys: writing("k1", "k2")}, "different keys"},
		"one on the expected key":     {Observation{Subject: secrets(expect{KeyName: "k2"}), WriteKeys: writing("k1", "k2")}, "1 of 2 API servers writes k2"},
		"another provider":            {Observation{Subject: secrets(expect{KeyName: "k2", Provider: "aesgcm"}), WriteKeys: writing("k2", "k2")}, "0 of 2"},
		"another layout":              {Observation{Subject: secrets(expect{KeyName: "k2", ConfigHash: "c"}), WriteKeys: writing("k2", "k2")}, ""},
		"only a hash":                 {Observation{Subject: secrets(expect{ConfigHash: "A"}), WriteKeys: writing("k2", "k2")}, "1 of 2 API servers has loaded"},
	} {
		test.State = state(server(1, "sha256:a", 0), server(2, "sha256:b", 0))
		expectText(t, name, test.Disagreement(), test.want)
	}
}

func TestNothingIsSkippedForAKeyWhoseProviderIsUnknown(t *testing.T) {
	if (Observation{WriteKeys: [][]encryption.Key{{{Name: "k"}}}}).MayTrustStoredKey() || (Observation{}).MayTrustStoredKey() {
		t.Error("a key that is not fully known is trusted")
	}
	if !(Observation{WriteKeys: writing("k")}).MayTrustStoredKey() {
		t.Error("a known key is not trusted")
	}
}
