package restore_test

import (
	"context"
	"slices"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

func staleWidgets(h *harness.T, objects int) harness.Widgets {
	w := h.InstallWidgets(harness.Widgets{})
	h.SeedWidgets(w, "default", objects)
	h.SetStorageVersion(w, "v2")
	h.Kubectl("get", w.Name()) // The cache starts on first use.
	return w
}

func expectStoredVersions(t *testing.T, h *harness.T, w harness.Widgets, want ...string) {
	t.Helper()
	if stored := h.CRD(w.Name()).Status.StoredVersions; !slices.Equal(stored, want) {
		t.Errorf("storedVersions of %s = %v, want %v", w.Name(), stored, want)
	}
}

// Over TLS, and with SIGTERM, the cut watches end with another code.
func TestLongMainPathObjectsThatTheCacheLacks(t *testing.T) {
	t.Parallel()
	rotated := harness.EncryptSecrets("k2", "k1")
	h := harness.New(t, harness.Options{NoAudit: true, EtcdTLS: true, Encryption: harness.EncryptSecrets("k1")})
	h.SeedSecrets("forgotten", 1, 16)
	h.RotateKeys(rotated)
	h.SeedSecrets("default", 3, 16)
	// The large one has more objects than etcd lists at once, and as many in the cache as in etcd.
	small, large := staleWidgets(h, 3), staleWidgets(h, 510)
	h.HideFromCache(func() {
		h.Kubectl("delete", "secret", "-n", "forgotten", harness.SecretName(0))
		h.Kubectl("delete", small.Name(), harness.WidgetName(1))
		h.Kubectl("delete", large.Name(), harness.WidgetName(505))
		_, err := h.Dynamic.Resource(large.GVR("v2")).Namespace("default").Create(t.Context(), large.Object("v2", "default", "zzz"), metav1.CreateOptions{})
		h.Must(err)
	})
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": 1, "k2": 3})

	current, next := h.WriteFile("current-*.yaml", []byte(rotated)), h.WriteFile("next-*.yaml", []byte(harness.EncryptSecrets("k2")))
	verify, check := []string{"verify", "--encryption-config", current}, []string{"check", "--encryption-config", next, "--current", current}
	const advice = "restart the API server"
	if harness.KubernetesMinor(t) >= 34 { // Earlier servers can be made to list from etcd.
		harness.Expect(t, h.Plugin(verify...), 3, advice)
		harness.Expect(t, h.Plugin(check...), 3, advice)
		harness.Expect(t, h.Plugin(append(verify, h.EtcdFlags()...)...), 1, "1 of 4 objects are stale")
		harness.Expect(t, h.Plugin("migrate", "secrets", "--key", "k2"), 1, advice, "forgotten/"+harness.SecretName(0))
		for objects, w := range map[int]harness.Widgets{3: small, 510: large} {
			for _, least := range []string{"Agreed", "Assumed"} {
				harness.Expect(t, h.Plugin("migrate", w.Name(), "--settle-period=0s", "--min-assurance", least), 1, advice)
			}
			h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): objects})
			expectStoredVersions(t, h, w, "v1", "v2")
		}
		h.Must(h.Servers[0].Restart(t.Context()))
	}

	harness.Expect(t, h.Plugin("migrate", "secrets", "--key", "k2", "--min-assurance", "Verified"), 0)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 4})
	harness.Expect(t, h.Plugin(verify...), 0)
	harness.Expect(t, h.Plugin("migrate", small.Name(), "--settle-period=0s"), 0)
	h.ExpectStored(small.Prefix(), map[string]int{small.APIVersion("v2"): 3})
	expectStoredVersions(t, h, small, "v2")
}

func TestLongMainPathRestartOfEtcdCostsNoYes(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	h.SeedSecrets("team", 5, 16)
	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	w := staleWidgets(h, 510)
	h.RestartEtcd()

	// Another client creates and deletes objects all the while.
	ctx, stop := context.WithCancel(t.Context())
	var churn sync.WaitGroup
	churn.Go(func() {
		widgets := h.Dynamic.Resource(w.GVR("v2")).Namespace("default")
		for ctx.Err() == nil {
			_, _ = widgets.Create(t.Context(), w.Object("v2", "default", "zzz"), metav1.CreateOptions{})
			_ = widgets.Delete(t.Context(), "zzz", metav1.DeleteOptions{})
		}
	})
	result := h.Plugin("migrate", w.Name(), "--settle-period=0s")
	stop()
	churn.Wait()
	harness.Expect(t, result, 0)
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 510})
	expectStoredVersions(t, h, w, "v2")

	harness.Expect(t, h.Plugin("migrate", "secrets", "--key", "k2", "--min-assurance", "Verified"), 0)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 5})
	harness.Expect(t, h.Plugin("verify", "secrets", "--key", "k2"), 0)
}

func TestVersionOfAnObjectThatOnlyEtcdLists(t *testing.T) {
	t.Parallel()
	options := harness.Options{NoAudit: true}
	if harness.KubernetesMinor(t) >= 34 { // A server does the same by itself within minutes, when it finds that its cache differs from etcd.
		options.APIServerFlags = []string{"--feature-gates=ListFromCacheSnapshot=false"}
	}
	h := harness.New(t, options)
	w := staleWidgets(h, 3)
	h.HideFromCache(func() { h.Kubectl("delete", w.Name(), harness.WidgetName(1)) })

	harness.Expect(t, h.Plugin("migrate", w.Name(), "--settle-period=0s"), 0)
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 3})
	expectStoredVersions(t, h, w, "v2")
}
