package assurance

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// KindNoEncryptionFlag is an API server that runs without an EncryptionConfiguration.
const KindNoEncryptionFlag verdict.Kind = "NoEncryptionFlag"

// firstReleaseWithHash shows the hash of its file from the start, whether or not it reloads.
const firstReleaseWithHash = "1.34"

// addEncryptionFlag has the order that causes no outage: a server without the flag cannot read what its peers encrypt.
const addEncryptionFlag = "Start kube-apiserver with " + keyconfig.ServerFlag + ". " +
	"If it had that flag before, give it the same file again. " +
	"Otherwise begin with a file whose first provider is identity, and encrypt only once every API server has loaded it"

// LacksEncryptionFlag reports whether a server certainly runs without an EncryptionConfiguration.
func LacksEncryptionFlag(server apiservers.Server) bool {
	if server.Flagz {
		return server.EncryptionFile == ""
	}
	release, err := version.ParseGeneric(server.Release)
	return err == nil && release.AtLeast(version.MustParseGeneric(firstReleaseWithHash)) && !server.Configured()
}

// MissingEncryptionFlag has a finding for each server that shows no EncryptionConfiguration. It is Blocked
// where that is certain. It is Unknown for an older server, which looks the same if its file covers no stored object.
func MissingEncryptionFlag(state apiservers.State) []verdict.Finding {
	var findings []verdict.Finding
	for _, server := range state.Servers {
		finding := verdict.Finding{Kind: KindNoEncryptionFlag, Remedy: verdict.Remedy{Action: addEncryptionFlag}}
		switch {
		case LacksEncryptionFlag(server):
			finding.Verdict = verdict.Blocked
			finding.Message = fmt.Sprintf("%s runs without %s", server.Name(), keyconfig.ServerFlag)
		case state.NoMetrics, server.Flagz, server.Configured():
			continue
		default:
			finding.Verdict = verdict.Unknown
			finding.Message = fmt.Sprintf("%s shows no sign of encryption: it runs without %s, or its file covers no stored object",
				server.Name(), keyconfig.ServerFlag)
		}
		findings = append(findings, finding)
	}
	return findings
}

// CannotWriteExpectedKey is MissingEncryptionFlag for a subject that is expected to be encrypted, or to be under a
// given file. No wait would help, since only a restart with another command line mends it.
func (s Subject) CannotWriteExpectedKey(state apiservers.State) []verdict.Finding {
	expectsKey := s.Expect.HasKey() && s.Expect.Key() != keyconfig.Plaintext()
	expectsOnlyFile := !s.Expect.HasKey() && s.Expect.Hash() != ""
	if !expectsKey && !expectsOnlyFile {
		return nil
	}
	return MissingEncryptionFlag(state)
}
