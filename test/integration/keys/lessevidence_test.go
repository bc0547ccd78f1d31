package keys

import (
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

// Each question has one reason for its no, so that no other can make up for a lost reply.
func TestLessEvidenceAboutKeys(t *testing.T) {
	t.Parallel()
	k1, k2, plain := harness.AESCBC("k1"), harness.AESCBC("k2"), harness.Identity()
	secrets := harness.Encrypt([]string{"secrets"}, k2, plain)
	running := rules(secrets, harness.Encrypt([]string{"jobs.batch"}, k1))
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: running})
	h.SeedSecrets("team", 3, 16)
	file := func(text string) string { return "--encryption-config=" + h.WriteFile("*.yaml", []byte(text)) }
	etcd := "--etcd-servers=" + h.EtcdURL
	ask := func(name string, decisive []string, args ...string) {
		t.Run(name, func(t *testing.T) {
			h.For(t).ExpectNoWithLessEvidence(harness.Question{Args: args, Decisive: decisive, Sample: 6})
		})
	}

	h.Kubectl("create", "job", "-n", "team", "one", "--image=none")
	ask("verify, of a file that leaves an encrypted resource out", []string{"/apis/batch"}, "verify", file(secrets))

	h.Kubectl("delete", "job", "-n", "team", "one")
	ask("check, of a file that lacks a key which is written", []string{"/metrics"}, "check", file(secrets), etcd)

	_, err := h.Etcd.Put(t.Context(), harness.SecretsPrefix+"team/old",
		`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"old","namespace":"team","uid":"1"}}`)
	h.Must(err)
	stale := []string{"/secrets", "/api/v1", "/metrics"}
	withoutIdentity := rules(harness.Encrypt([]string{"secrets"}, k2), harness.Encrypt([]string{"jobs.batch"}, k1))
	ask("verify, with one stale object", stale, "verify", "secrets", "--key", "k2")
	ask("verify, with one stale object in etcd", stale, "verify", file(running), etcd)
	ask("check, with one stale object", stale, "check", file(withoutIdentity), "--current="+h.WriteFile("*.yaml", []byte(running)))
}
