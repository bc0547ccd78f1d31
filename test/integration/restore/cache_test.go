package restore_test

import (
	"context"
	"slices"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

// hide deletes an object after a backup, and restores that under the running server. Its watch cache never learns that the object is back.
func hide(t *testing.T, h *harness.T, object ...string) {
	snapshot := h.SaveSnapshot()
	h.Kubectl(append([]string{"delete"}, object...)...)
	revision := h.Revision()
	h.Must(h.RestoreEtcd(t.Context(), snapshot, 0))
	catchUp(t, h, revision)
	h.Eventually(func(ctx context.Context) error {
		_, err := h.Cluster.Kubectl(ctx, append([]string{"get"}, object...)...)
		return err
	})
}

func TestMainPathKeyOfAnObjectThatTheCacheLacks(t *testing.T) {
	t.Parallel()
	rotated := harness.EncryptSecrets("k2", "k1")
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	h.SeedSecrets("forgotten", 1, 16)
	h.RotateKeys(rotated)
	h.SeedSecrets("default", 3, 16)
	hide(t, h, "secret", "-n", "forgotten", harness.SecretName(0))
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": 1, "k2": 3})

	current, next := h.WriteFile("current-*.yaml", []byte(rotated)), h.WriteFile("next-*.yaml", []byte(harness.EncryptSecrets("k2")))
	verify, check := []string{"verify", "--encryption-config", current}, []string{"check", "--encryption-config", next, "--current", current}
	migrate := []string{"migrate", "secrets", "--key", "k2", "--min-assurance", "Verified"}
	const advice = "restart the API server"
	if harness.KubernetesMinor(t) >= 31 { // Earlier servers list from etcd.
		harness.Expect(t, h.Plugin(verify...), 3, advice, "--etcd-servers")
		harness.Expect(t, h.Plugin(check...), 3, advice, "--etcd-servers")
		harness.Expect(t, h.Plugin(append(verify, "--etcd-servers", h.EtcdURL)...), 1, "stale objects: 1 of 4")
		harness.Expect(t, h.Plugin(migrate...), 1, advice)
		harness.Expect(t, h.Plugin("rotate", "--encryption-config", current, "--dry-run"), 0, "the rotation stops when it comes to verify")
	}

	h.Must(h.Servers[0].Restart(t.Context()))
	harness.Expect(t, h.Plugin(migrate...), 0)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 4})
	harness.Expect(t, h.Plugin(verify...), 0)
	harness.Expect(t, h.Plugin(check...), 0)
}

func TestMainPathVersionOfAnObjectThatTheCacheLacks(t *testing.T) {
	t.Parallel()
	options := harness.Options{NoAudit: true}
	if harness.KubernetesMinor(t) >= 34 { // A server does the same by itself within minutes, when it finds that its cache differs from etcd.
		options.APIServerFlags = []string{"--feature-gates=ListFromCacheSnapshot=false"}
	}
	h := harness.New(t, options)
	w := h.InstallWidgets(harness.Widgets{})
	h.SeedWidgets(w, "default", 3)
	h.SetStorageVersion(w, "v2")
	h.Kubectl("get", w.Name()) // The cache starts on first use.
	hide(t, h, w.Name(), harness.WidgetName(1))

	harness.Expect(t, h.Plugin("migrate", w.Name(), "--settle-period=0s"), 0)
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 3})
	if stored := h.CRD(w.Name()).Status.StoredVersions; !slices.Equal(stored, []string{"v2"}) {
		t.Errorf("storedVersions = %v", stored)
	}
}
