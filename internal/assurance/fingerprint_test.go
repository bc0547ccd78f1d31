package assurance

import (
	"testing"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

func TestMovedTo(t *testing.T) {
	start := Observation{State: state(server(1, "a", 0)), VersionHashes: []string{"v1"}, WriteKeys: writing("k1")}
	newKeyID := server(1, "a", 0)
	newKeyID.KeyIDReports = map[keyconfig.Key]float64{{Name: "vault", IDHash: "2"}: 1}
	for name, test := range map[string]struct {
		Observation
		want string
	}{
		"a plain restart":        {Observation{State: state(server(2, "a", 0))}, ""},
		"metrics were withdrawn": {Observation{State: apiservers.State{Servers: make([]apiservers.Server, 1), NoMetrics: true}}, ""},
		"a new version":          {Observation{State: start.State, VersionHashes: []string{"v2"}}, "storage version"},
		"a new key":              {Observation{State: start.State, WriteKeys: writing("k2")}, "aescbc:k1 to aescbc:k2"},
		"a new KMS key ID":       {Observation{State: state(newKeyID)}, "KMS key ID"},
		"a new file":             {Observation{State: state(server(2, "b", 0))}, "configuration changed"},
		"no file any more":       {Observation{State: state(server(2, "", 0))}, "configuration changed"},
		"there and back":         {Observation{State: state(server(1, "a", 2))}, "reloaded"},
	} {
		expectText(t, name, start.Fingerprint().MovedTo(test.Fingerprint()), test.want)
	}
}

func TestFingerprintKeepsCheckpointFormat1(t *testing.T) {
	const stored = `{"v":"v1","k":{"provider":"aescbc","name":"k1"},"c":["a"],"e":{"1.5":"2/0"},"a":true}`
	now := Observation{State: state(server(1.5, "a", 2)), VersionHashes: []string{"v1"}, WriteKeys: writing("k1")}.Fingerprint()
	if parsed, err := ParseFingerprint(stored); err != nil || now.String() != stored || parsed.String() != stored {
		t.Errorf("wrote %s, and read %s: %v", now, parsed, err)
	}
	if _, err := ParseFingerprint("{"); err == nil {
		t.Error("a damaged fingerprint is accepted")
	}
}
