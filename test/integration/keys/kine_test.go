package keys

import (
	"slices"
	"testing"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestRotationOnKine(t *testing.T) {
	t.Parallel()
	for name, kine := range map[string]harness.Kine{"old": harness.OldKine, "new": harness.NewKine} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const secrets = 1100 // More than a page.
			both, k1, k2 := []string{"secrets", "configmaps"}, harness.AESCBC("aescbckey"), harness.AESCBC("aescbckey-2026-03-14T08:30:00Z")
			rotated := harness.Encrypt(both, k2, k1)
			h := harness.New(t, harness.Options{NoAudit: true, Kine: kine, Encryption: harness.Encrypt(both, k1)})
			h.Kubectl("create", "configmap", "settings")
			h.Kubectl("create", "secret", "generic", "stale", "-n", "kube-system")
			h.RotateKeys(rotated)
			h.SeedSecrets("default", secrets, 16)
			with := func(file string) []string {
				return []string{"--etcd-servers", h.EtcdURL, "--encryption-config", h.WriteFile("*.yaml", []byte(file))}
			}

			if counts := stored(verify(t, h, h.Config, notSafe, with(rotated)...)); counts["secrets aescbc:"+k2.Name] != secrets || counts["secrets aescbc:"+k1.Name] != 1 {
				t.Errorf("counted %v", counts)
			}
			expectAssurance(t, migrate(t, h, h.Config, "secrets", "--etcd-servers", h.EtcdURL), svmv1.AssuranceVerified, k2.Name)
			// Only a scan of the rest of the database finds what this file leaves out.
			expectMention(t, verify(t, h, h.Config, notSafe, with(harness.Encrypt([]string{"secrets"}, k2, k1))...), "configmaps")

			migrate(t, h, h.Config, with(rotated)...)
			if got := canGo(verify(t, h, h.Config, safe, with(rotated)...)); !slices.Equal(got, []string{"aescbc:" + k1.Name}) {
				t.Errorf("can go: %v", got)
			}
			h.RotateKeys(harness.Encrypt(both, k2))
			h.Kubectl("get", "secrets,configmaps", "--all-namespaces", "-o", "name")
		})
	}
}
