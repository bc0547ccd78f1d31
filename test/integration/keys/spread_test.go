package keys

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestLongMainPathABalancerThatSpreadsRequests(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{APIServers: 2, NoAudit: true, Encryption: harness.EncryptSecrets("k1", "k2")})
	h.SeedSecrets("old", 1, 16)
	old := h.Stored(harness.SecretsPrefix)[0]
	oldValue, err := h.Etcd.Get(t.Context(), old.Key)
	h.Must(err)
	balancers := map[string]*rest.Config{}
	for name, pick := range map[string]func(int) int{"round robin": harness.RoundRobin(), "random": rand.New(rand.NewPCG(1, 0)).IntN} {
		balancer, err := h.StartRequestBalancer(pick)
		h.Must(err)
		balancers[name] = harness.Via(balancer.URL, h.Config)
	}

	h.Must(h.Servers[0].RotateKeys(t.Context(), harness.EncryptSecrets("k2", "k1")))
	for name, config := range balancers {
		run := h.StartPlugin(config, "migrate", "secrets", "--key", "k2")
		h.WaitForLog(run, "API server")
		run.Kill()
		if result := h.PluginAs(config, "verify", "secrets", "--key", "k2"); result.ExitCode != notSafe && result.ExitCode != unknown {
			t.Errorf("%s, with one server on the old key: %s", name, result)
		}
	}

	h.Must(h.Servers[1].RotateKeys(t.Context(), harness.EncryptSecrets("k2", "k1")))
	// Only now, or the writes that looked for the key could have moved some back.
	h.SeedSecrets("team", 997, 16)
	for i, server := range h.Servers { // Before 1.34, only a write shows a server's key.
		_, err := server.Kube.CoreV1().Secrets("team").Create(t.Context(), harness.NewSecret(fmt.Sprint("new-", i), 16), metav1.CreateOptions{})
		h.Must(err)
	}
	for name, config := range balancers {
		t.Run(name, func(t *testing.T) {
			h := h.For(t)
			_, err := h.Etcd.Put(t.Context(), old.Key, string(oldValue.Kvs[0].Value))
			h.Must(err)
			h.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": 1, "k2": 999})
			report := verify(t, h, config, notSafe, "secrets", "--key", "k2")
			if found := report.Resources[0]; found.Objects != 1000 || found.Stale != 1 || report.APIServers != 2 {
				t.Errorf("want 1 of 1000 stale, through 2 servers: %+v", report)
			}
			expectMention(t, report, "old/"+harness.SecretName(0))

			expectAssurance(t, migrate(t, h, config, "secrets", "--key", "k2"), svmv1.AssuranceVerified, "all 2 API servers write aescbc:k2")
			h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 1000})
			verify(t, h, config, safe, "secrets", "--key", "k2")
		})
	}
}

func TestABalancerDoesNotHideAServerWithAnotherSecret(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{APIServers: 2, NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	h.SeedSecrets("team", 30, 16)
	file := harness.EncryptSecrets("k2", "k1")
	h.Must(h.Servers[0].RotateKeys(t.Context(), file))
	h.Must(h.Servers[1].RotateKeys(t.Context(), strings.Replace(file, harness.AESCBC("k2").Secret(), harness.AESCBC("another").Secret(), 1)))
	balancer, err := h.StartRequestBalancer(harness.RoundRobin())
	h.Must(err)
	config := harness.Via(balancer.URL, h.Config)

	run := h.StartPlugin(config, "migrate", "secrets", "--key", "k2")
	h.WaitForLog(run, "different encryption configurations")
	run.Kill()
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": 30})

	h.Kubectl("label", "secrets", "-n", "team", "--all", "written=again")
	if result := h.PluginAs(config, "verify", "secrets", "--key", "k2", "--etcd-servers", h.EtcdURL); result.ExitCode != notSafe && result.ExitCode != unknown {
		t.Errorf("one server can read no Secret: %s", result)
	}
}
