package assurance

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

func TestDisagreement(t *testing.T) {
	type expect = keyconfig.Expectation
	widgets := Subject{Resource: resource("widgets.x.io"), StorageVersion: "v2"}
	v2 := etcd.VersionHash(schema.GroupVersionKind{Group: "x.io", Version: "v2", Kind: "Widget"})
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
		test.AllowConfigMismatch = true
		test.State = state(server(1, "sha256:a", 0), server(2, "sha256:b", 0))
		expectText(t, name, test.Disagreement(), test.want)
	}
}

func TestNothingIsSkippedForAKeyWhoseProviderIsUnknown(t *testing.T) {
	if (Observation{WriteKeys: [][]keyconfig.Key{{{Name: "k"}}}}).MayTrustStoredKey() || (Observation{}).MayTrustStoredKey() {
		t.Error("a key that is not fully known is trusted")
	}
	twoSecrets := apiservers.Server{Metrics: apiservers.Metrics{Operations: map[apiservers.Series]int{{Direction: apiservers.Reads, Prefix: "k:", Failed: true}: 1}}}
	if (Observation{WriteKeys: writing("k"), State: state(twoSecrets)}).MayTrustStoredKey() {
		t.Error("a name that has failed to decrypt is trusted")
	}
	if !(Observation{WriteKeys: writing("k")}).MayTrustStoredKey() {
		t.Error("a known key is not trusted")
	}
}

func TestNothingIsWrittenWhileFilesDiffer(t *testing.T) {
	a, b := server(1, "sha256:a", 0), server(2, "sha256:b", 0)
	onK2 := state(wrote(a, "secrets", "k2"), wrote(b, "secrets", "k2"))
	for name, test := range map[string]struct {
		Observation
		mayProbe bool
	}{
		"one file":                     {Observation{State: state(a, server(2, "sha256:a", 0))}, true},
		"two files":                    {Observation{State: state(a, b), Reads: Reads{Objects: 3}}, false},
		"a file and none":              {Observation{State: state(a, server(2, "", 0))}, false},
		"allowed":                      {Observation{State: state(a, b), Subject: Subject{AllowConfigMismatch: true}}, true},
		"nothing to write":             {Observation{State: state(a, b), Reads: Reads{NoObjects: true}}, true},
		"one name, but nothing read":   {Observation{State: onK2, Reads: Reads{Objects: 3}}, false},
		"one key, which all can read":  {Observation{State: onK2, Reads: Reads{Objects: 3, UnderWriteKey: true}}, true},
		"one cannot read":              {Observation{State: onK2, Reads: Reads{Objects: 3, UnderWriteKey: true, Failure: "no"}}, false},
		"only others are ever covered": {Observation{State: onK2, Subject: Subject{Resource: resource("pods")}, Reads: Reads{Objects: 3}}, true},
	} {
		if test.Resource.Kind == "" {
			test.Resource = resource("secrets")
		}
		if test.MayProbe() != test.mayProbe || (test.Disagreement() == "") != test.mayProbe {
			t.Errorf("%s: may probe is %t: %s", name, test.MayProbe(), test.Disagreement())
		}
	}
}

func TestAKeyIDThatIsReportedButNotYetWritten(t *testing.T) {
	id := func(hash string) keyconfig.Key {
		return keyconfig.Key{Provider: keyconfig.KMS, Name: "vault", IDHash: hash}
	}
	s := server(1, "a", 0)
	s.KeyIDReports = map[keyconfig.Key]float64{id("old"): 1, id("new"): 2}
	for written, want := range map[string]string{"old": "does not write with yet", "new": ""} {
		expectText(t, written, Observation{State: state(s), WriteKeys: [][]keyconfig.Key{{id(written)}}}.Disagreement(), want)
	}
}
