package assurance

import (
	"testing"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func TestMissingEncryptionFlag(t *testing.T) {
	release := func(release, hash string) apiservers.Server {
		s := server(1, hash, 0)
		s.Release = release
		return s
	}
	flagz := func(file string) apiservers.Server {
		return apiservers.Server{Settings: apiservers.Settings{Flagz: true, EncryptionFile: file}}
	}
	for name, test := range map[string]struct {
		state apiservers.State
		want  verdict.Verdict
	}{
		"a hash":                        {state(release("1.34", "sha256:a")), ""},
		"no hash from a recent release": {state(release("1.34", "")), verdict.Blocked},
		"one server of two":             {state(release("1.34", "sha256:a"), release("1.34", "")), verdict.Blocked},
		"an old release that encrypts":  {state(wrote(release("1.30", ""), "", "k1")), ""},
		"an old release with no sign":   {state(release("1.30", "")), verdict.Unknown},
		"flagz with the flag":           {state(flagz("/etc/encryption.yaml")), ""},
		"flagz without it":              {state(flagz("")), verdict.Blocked},
		"no metrics":                    {apiservers.State{Servers: []apiservers.Server{{}}, NoMetrics: true}, ""},
	} {
		var got verdict.Verdict
		for _, finding := range secrets(keyconfig.Expectation{KeyName: "k1"}).CannotWriteExpectedKey(test.state) {
			got += finding.Verdict
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
		for _, expect := range []keyconfig.Expectation{{}, {KeyName: "identity"}} {
			if findings := secrets(expect).CannotWriteExpectedKey(test.state); len(findings) > 0 {
				t.Errorf("%s: plain text needs no flag: %v", name, findings)
			}
		}
	}
}
