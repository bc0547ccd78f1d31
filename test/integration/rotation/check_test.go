package rotation

import (
	"context"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathCheck(t *testing.T) {
	t.Parallel()
	both, k1, k2, plain := []string{"secrets", "configmaps"}, harness.AESCBC("k1"), harness.AESCBC("k2"), harness.Identity()
	running := harness.Encrypt(both, k1, plain)
	h := harness.New(t, harness.Options{APIServers: 2, Encryption: running, NoAudit: true})
	h.SeedSecrets("team", 5, 16)
	h.Kubectl("create", "configmap", "-n", "team", "settings")
	_, err := h.Servers[1].Kube.CoreV1().ConfigMaps("team").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "more"}}, metav1.CreateOptions{})
	h.Must(err)
	balanced := harness.Via(h.StartBalancer().URL, h.Config)
	current, snapshot := "--current="+saved(h, running), "--snapshot="+h.SaveSnapshot()
	check := func(h *harness.T, next string, args ...string) harness.Result {
		return h.PluginAs(balanced, append([]string{"check", "--encryption-config", saved(h, next)}, args...)...)
	}
	// Without a hash, only what is stored shows that a file is the servers'.
	online := func(current string) []string {
		if showsHash(t, h) {
			return []string{current}
		}
		return []string{current, "--etcd-servers=" + h.EtcdURL}
	}
	addsKey, newSecret := harness.Encrypt(both, k1, k2, plain), strings.Replace(running, k1.Secret(), k2.Secret(), 1)

	for name, test := range map[string]struct {
		next     string
		code     int
		mentions []string
	}{
		"a key is added for reading":     {addsKey, fine, []string{"Safe to deploy to 2 API servers"}},
		"a key writes before it is read": {harness.Encrypt(both, k2, k1, plain), failed, []string{"A stage was skipped", "aescbc:k2"}},
		"the old key is dropped":         {harness.Encrypt(both, k2, plain), failed, []string{"secrets: 5", "configmaps: ", "aescbc:k1"}},
		"the old name has a new secret":  {newSecret, failed, []string{"secrets: 5", "aescbc:k1"}},
		"a resource is left out":         {harness.Encrypt(both[:1], k1, plain), failed, []string{"configmaps: ", "decrypt them first"}},
		"a resource is misspelt":         {harness.Encrypt([]string{"secret", "configmaps"}, k1, plain), failed, []string{"Did you mean secrets?"}},
		"encryption is turned off":       {harness.Encrypt(both, plain, k1), fine, []string{"writes plain text", "kubectl svm migrate --encryption-config"}},
		"a field is misspelt":            {strings.Replace(running, "secret:", "secrte:", 1), badInput, []string{"keys[0].secrte"}},
		"a secret is short":              {strings.Replace(running, k1.Secret(), "c2hvcnQ=", 1), badInput, []string{"keys[0].secret"}},
		"a secret is blanked":            {strings.Replace(running, k1.Secret(), "REDACTED", 1), badInput, []string{"keys[0].secret"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := h.For(t)
			expect(t, check(h, test.next, online(current)...), test.code, test.mentions...)
			asJSON, err := yaml.YAMLToJSON([]byte(test.next))
			h.Must(err)
			expect(t, offline(h, "check", "--encryption-config", saved(h, "\ufeff"+string(asJSON)+"\r\n"), current, snapshot), test.code, test.mentions...)
		})
	}
	t.Run("without the current file, only ciphertext shows a secret", func(t *testing.T) {
		h := h.For(t)
		expect(t, check(h, addsKey), unknown, "only the names")
		expect(t, check(h, addsKey, "--etcd-servers", h.EtcdURL, "--verbose"), fine, "the stored ciphertext")
		expect(t, check(h, newSecret, "--etcd-servers", h.EtcdURL), failed, "aescbc:k1", "does not decrypt")
		expect(t, check(h, harness.Encrypt(both, k2, k1, plain), snapshot), unknown, "--current")
		// The servers may have moved to another key since, so a snapshot alone is no leave to deploy.
		expect(t, check(h, addsKey, snapshot), fine, "Safe for this snapshot only", "--etcd-servers")
	})
	t.Run("a current file that the servers do not run earns nothing", func(t *testing.T) {
		h := h.For(t)
		other := harness.Encrypt(both, k2, plain)
		expect(t, check(h, other, "--current", saved(h, other)), failed, "aescbc:k1")
		// Another cluster's file has the same name for its key.
		foreign, nextStage := saved(h, newSecret), strings.Replace(addsKey, k1.Secret(), harness.AESCBC("other").Secret(), 1)
		if showsHash(t, h) {
			expect(t, check(h, newSecret, "--current", foreign), unknown, "another file")
		} else {
			expect(t, check(h, newSecret, "--current", foreign), unknown, "no hash shows", "--etcd-servers")
			expect(t, check(h, addsKey, current), unknown, "no hash shows")
		}
		expect(t, check(h, nextStage, "--current", foreign, "--etcd-servers", h.EtcdURL), failed, "does not decrypt")
	})
	t.Run("etcd alone does not speak for servers that are running", func(t *testing.T) {
		h := h.For(t)
		expect(t, offline(h, "check", "--encryption-config", saved(h, addsKey), "--etcd-servers", h.EtcdURL), unknown, "one is running")
	})
	t.Run("a skipped stage does break reads, and is safe for one server", func(t *testing.T) {
		h := h.For(t)
		skips := harness.Encrypt(both, k2, k1, plain)
		h.Must(h.Servers[0].RotateKeys(t.Context(), skips))
		h.SeedSecrets("late", 1, 16)
		if _, err := h.Servers[1].Kube.CoreV1().Secrets("late").Get(t.Context(), harness.SecretName(0), metav1.GetOptions{}); !lacksKey(err) {
			t.Errorf("the other server: %v", err)
		}
		h.Servers[1].Stop()
		leases, err := h.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
		h.Must(err)
		for _, lease := range leases.Items {
			if lease.Labels["kubernetes.io/hostname"] == h.Servers[1].Hostname {
				h.Kubectl("delete", "lease", "-n", lease.Namespace, lease.Name)
			}
		}
		k3 := harness.AESCBC("k3")
		expect(t, check(h, harness.Encrypt(both, k3, k2, k1, plain), online("--current="+saved(h, skips))...), fine, "no way back")
		expect(t, check(h, harness.Encrypt(both, k2, plain), "--current", saved(h, skips)), failed, "secrets: 5 of 6 objects")
	})
}

func TestOneServersFileDoesNotVouchForAnother(t *testing.T) {
	t.Parallel()
	file := harness.EncryptSecrets("k1")
	h := harness.New(t, harness.Options{APIServers: 2, NoAudit: true, Encryption: file})
	h.SeedSecrets("team", 3, 16)
	h.Must(h.Servers[1].RotateKeys(t.Context(), harness.EncryptSecrets("k2", "k1")))

	next := h.WriteFile("next-*.yaml", []byte(harness.EncryptSecrets("k1", "k3")))
	etcd, current := "--etcd-servers="+h.EtcdURL, "--current="+saved(h, file)
	for _, evidence := range [][]string{{etcd}, {current}, {etcd, current}} {
		expect(t, h.Plugin(append([]string{"check", "--encryption-config", next}, evidence...)...), unknown, "1 of 2 live API servers could not be reached")
	}
}

// A server that has encrypted nothing since its start shows no counters. That must not pass for the shared counters of
// an old release, under which other clients' reads would leave the count in doubt.
func TestAServerWithoutCountersYetLeavesNoDoubtUnderTraffic(t *testing.T) {
	t.Parallel()
	both, k1, plain := []string{"secrets", "serviceaccounts"}, harness.AESCBC("k1"), harness.Identity()
	running, next := harness.Encrypt(both, plain, k1), harness.Encrypt(both[1:], plain, k1)
	h := harness.New(t, harness.Options{APIServers: 2, Encryption: running, NoAudit: true})
	h.SeedSecrets("team", 3, 16)
	h.Must(h.Servers[0].RotateKeys(t.Context(), next))

	ctx, stop := context.WithCancel(t.Context())
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stop()
	for range 32 {
		reading.Go(func() {
			for ctx.Err() == nil {
				_, _ = h.Servers[1].Kube.CoreV1().Secrets("team").Get(ctx, harness.SecretName(0), metav1.GetOptions{})
			}
		})
	}
	balanced := harness.Via(h.StartBalancer().URL, h.Config)
	args := []string{"check", "--encryption-config", saved(h, next), "--current", saved(h, running)}
	expect(t, h.PluginAs(balanced, args...), fine, "Safe to deploy to 2 API servers")

	// A Secret under the key that goes is still found.
	stop()
	h.Must(h.Servers[1].RotateKeys(t.Context(), harness.Encrypt(both, k1, plain)))
	_, err := h.Servers[1].Kube.CoreV1().Secrets("team").Create(t.Context(), harness.NewSecret("encrypted", 16), metav1.CreateOptions{})
	h.Must(err)
	h.Must(h.Servers[1].RotateKeys(t.Context(), running))
	expect(t, h.PluginAs(balanced, args...), failed, "secrets")
}
