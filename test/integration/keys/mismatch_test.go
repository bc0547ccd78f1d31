package keys

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestLongMainPathServersWithDifferentSecrets(t *testing.T) {
	t.Parallel()
	rotated := harness.EncryptSecrets("k2", "k1")
	h := harness.New(t, harness.Options{APIServers: 2, NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	h.SeedSecrets("team", 30, 16)
	h.Must(h.Servers[0].RotateKeys(t.Context(), rotated))
	h.Must(h.Servers[1].RotateKeys(t.Context(), withSecret(rotated, harness.AESCBC("k2"), harness.AESCBC("other").Secret())))
	admin := harness.Via(h.StartBalancer().URL, h.Config)

	if strings.Contains(h.Kubectl("get", "--raw", "/metrics"), "last_config_info") {
		t.Run("nothing is written while their hashes differ", func(t *testing.T) {
			h := h.For(t)
			if result := h.PluginAs(admin, "migrate", "secrets", "--dry-run"); !strings.Contains(result.Stdout+result.Stderr, "different encryption configurations") {
				t.Errorf("the dry run says nothing: %s", result)
			}
			waiting := h.StartPlugin(admin, "migrate", "secrets", "--key", "k2")
			h.WaitForLog(waiting, "--allow-config-mismatch")
			h.Consistently(2*time.Second, func(ctx context.Context) error {
				return h.Cluster.ExpectStored(ctx, harness.SecretsPrefix, map[string]int{"k1": 30})
			})
		})
	}
	t.Run("the first write is read back through each", func(t *testing.T) {
		h := h.For(t)
		result := h.PluginAs(admin, "migrate", "secrets", "--key", "k2", "--allow-config-mismatch", "-o", "json")
		for _, want := range []string{svmv1.ReasonKeysDiffer, "team/" + harness.SecretName(0), `"rewritten": 1,`} {
			if result.ExitCode != 1 || !strings.Contains(result.Stdout, want) {
				t.Errorf("want a failure with %q, got %s", want, result)
			}
		}
		h.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": 29, "k2": 1})
	})
	t.Run("what one of them cannot read is not safe", func(t *testing.T) {
		h := h.For(t)
		_, err := h.Etcd.Delete(t.Context(), harness.SecretsPrefix+"team/"+harness.SecretName(0))
		h.Must(err)
		for i := 1; i < 30; i++ {
			_, err := h.Kube.CoreV1().Secrets("team").Patch(t.Context(), harness.SecretName(i), types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
			h.Must(err)
		}
		h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 29})
		if result := h.PluginAs(admin, "verify", "secrets", "--key", "k2", "--etcd-servers", h.EtcdURL); result.ExitCode != notSafe && result.ExitCode != unknown {
			t.Errorf("got %s", result)
		}
	})
}

func TestFilesThatDifferOnlyInLayout(t *testing.T) {
	t.Parallel()
	rotated := harness.EncryptSecrets("k2", "k1")
	h := harness.New(t, harness.Options{APIServers: 2, NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	h.SeedSecrets("team", 30, 16)
	h.Must(h.Servers[0].RotateKeys(t.Context(), rotated))
	h.Must(h.Servers[1].RotateKeys(t.Context(), "# the second server\n"+rotated))
	admin := harness.Via(h.StartBalancer().URL, h.Config)

	migrate(t, h, admin, "namespaces") // No file covers them.
	expectAssurance(t, migrate(t, h, admin, "secrets", "--key", "k2", "--allow-config-mismatch"), svmv1.AssuranceVerified, "all 2")
	// Each has now written k2, and can read the other's writes.
	expectAssurance(t, migrate(t, h, admin, "secrets", "--key", "k2"), svmv1.AssuranceVerified, "all 2")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 30})
	verify(t, h, admin, safe, "secrets", "--key", "k2")
}

// serverWithASlowClock keeps renewing the Lease of a server that cannot be reached.
func serverWithASlowClock(t *testing.T, h *harness.T) {
	migrate(t, h, h.Config, "secrets", "--key", "k2")
	leases := h.Kube.CoordinationV1().Leases(metav1.NamespaceSystem)
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "slow", Labels: map[string]string{"apiserver.kubernetes.io/identity": "kube-apiserver"}}}
	lease.Spec.RenewTime, lease.Spec.LeaseDurationSeconds = new(metav1.NewMicroTime(time.Now().Add(-time.Minute))), new(int32(3600))
	lease, err := leases.Create(t.Context(), lease, metav1.CreateOptions{})
	h.Must(err)
	var renewer sync.WaitGroup
	t.Cleanup(func() {
		renewer.Wait()
		h.Must(leases.Delete(context.Background(), "slow", metav1.DeleteOptions{}))
	})
	renewer.Go(func() {
		for tick := time.Tick(time.Second); t.Context().Err() == nil; <-tick {
			renewal := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, time.Now().Add(-time.Minute).UTC().Format(metav1.RFC3339Micro))
			_, _ = leases.Patch(t.Context(), lease.Name, types.MergePatchType, renewal, metav1.PatchOptions{})
		}
	})
	expectMention(t, verify(t, h, h.Config, unknown, "secrets", "--key", "k2"), "1 of 2 live API servers")
}
