package keys

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathTwoServers(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{APIServers: 2, Encryption: harness.EncryptSecrets("k1", "k2")})
	h.Install()
	h.SeedSecrets("team", 40, 16)
	balancer := h.StartBalancer()
	admin := harness.Via(balancer.URL, h.Config)
	h.Must(h.Servers[0].RotateKeys(t.Context(), harness.EncryptSecrets("k2", "k1")))

	// Every object is under k2, but the second server's next write would not be.
	h.Kubectl("label", "secrets", "-n", "team", "--all", "written=again")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 40})
	if result := h.PluginAs(admin, "verify", "secrets", "--key", "k2"); result.ExitCode != notSafe && result.ExitCode != unknown {
		t.Errorf("with one server on the old key: %s", result)
	}

	h.StartControllerAs(harness.Via(balancer.URL, h.ControllerConfig()))
	spec := harness.SpecFor(harness.Secrets)
	spec.Encryption = &svmv1.Encryption{KeyName: "k2"}
	name := h.Submit(spec)
	h.WaitFor(name, func(m *harness.Migration) bool {
		ready := meta.FindStatusCondition(m.Status.Conditions, svmv1.ConditionReady)
		return ready != nil && strings.Contains(ready.Message, "1 of 2 API servers writes k2")
	})
	unexpecting := h.StartPlugin(admin, "migrate", "secrets", "-o", "json")
	h.WaitForLog(unexpecting, "under different keys")
	unexpecting.Kill()

	h.Must(h.Servers[1].RotateKeys(t.Context(), harness.EncryptSecrets("k2", "k1")))
	finished := h.WaitPhase(name, svmv1.PhaseSucceeded).Status
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 40})
	expectAssurance(t, append(migrate(t, h, admin, "secrets", "--key", "k2"), finished), svmv1.AssuranceVerified, "all 2 API servers write aescbc:k2")

	for i, server := range h.Servers { // Before 1.34, only a write shows a server's key.
		_, err := server.Kube.CoreV1().Secrets("team").Create(t.Context(), harness.NewSecret(fmt.Sprint("new-", i), 16), metav1.CreateOptions{})
		h.Must(err)
	}
	if report := verify(t, h, admin, safe, "secrets", "--key", "k2"); report.APIServers != 2 {
		t.Errorf("checked %d API servers", report.APIServers)
	}

	if h.Servers[0].Hostname != "" { // Servers that share a hostname share a Lease, and so cannot be missed.
		harness.Expect(t, h.Plugin("migrate", "secrets", "--key", "k2"), notSafe, "1 of 2 live API servers could not be reached", "Assumed")
		expectAssurance(t, migrate(t, h, h.Config, "secrets", "--key", "k2", "--min-assurance=Assumed"), svmv1.AssuranceAssumed, "1 of 2 live API servers could not be reached")
		verify(t, h, h.Config, unknown, "secrets", "--key", "k2")
	}
}

func TestServersThatShareALeaseStillDisagree(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{APIServers: 2, OneHostname: true, NoAudit: true, Encryption: harness.EncryptSecrets("k1", "k2")})
	h.SeedSecrets("team", 30, 16)
	h.Must(h.Servers[0].RotateKeys(t.Context(), harness.EncryptSecrets("k2", "k1")))

	run := h.StartPlugin(harness.Via(h.StartBalancer().URL, h.Config), "migrate", "secrets", "--key", "k2", "-o", "json")
	h.WaitForLog(run, "of 2 API servers write")
	h.Must(h.Servers[1].RotateKeys(t.Context(), harness.EncryptSecrets("k2", "k1")))
	succeeded(t, h.Wait(run))
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 30})
}

func TestRestartBehindAProxyKeepsTheProof(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	h.Install()
	h.SeedSecrets("team", 5, 16)
	h.StartControllerAs(harness.Via(h.StartProxy(nil).URL, h.ControllerConfig()))
	spec := harness.SpecFor(harness.Secrets)
	h.Migrate(spec)

	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	spec.Encryption = &svmv1.Encryption{KeyName: "k2"}
	if status := h.Migrate(spec).Status; status.Assurance != svmv1.AssuranceVerified {
		t.Errorf("%s: %s", status.Assurance, status.AssuranceMessage)
	}
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 5})
}

func TestRollingUpgrade(t *testing.T) {
	t.Parallel()
	upgrade := harness.EmulatedUpgrade(t)
	h := harness.New(t, harness.Options{APIServers: 2, APIServerFlags: upgrade.FlagsBefore})
	h.Apply(upgrade.Manifest)
	h.ExpectStored(upgrade.Key, map[string]int{upgrade.Group + "/v1beta1": 1})
	upgraded, old := h.Servers[0], h.Servers[1]
	upgraded.Flags = upgrade.FlagsAfter
	h.Must(upgraded.Restart(t.Context()))

	run := h.StartPlugin(harness.Via(h.StartBalancer().URL, h.Config), "migrate", upgrade.Name(), "-o", "json")
	h.WaitForLog(run, "in different versions")
	old.Stop()
	succeeded(t, h.Wait(run))
	h.ExpectStored(upgrade.Key, map[string]int{upgrade.Group + "/v1": 1})
}
