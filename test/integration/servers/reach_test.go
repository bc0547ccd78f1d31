// Package servers_test checks that a migration writes only while every API server is seen to be on its target, and etcd has room.
package servers_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const noSettling = "--settle-period=0s"

func staleWidgets(h *harness.T, objects int) harness.Widgets {
	w := h.InstallWidgets(harness.Widgets{})
	h.SeedWidgets(w, "default", objects)
	h.SetStorageVersion(w, "v2")
	return w
}

func TestServerOutOfReachStopsTheWork(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{APIServers: 2, NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	if h.Servers[0].Hostname == "" {
		t.Fatal("this test needs unshare, so that each server has a Lease of its own")
	}
	h.Install()
	h.SeedSecrets("team", 10, 16)
	h.Must(h.Servers[0].RotateKeys(t.Context(), harness.EncryptSecrets("k2", "k1")))
	w := staleWidgets(h, 3)

	// The connection reaches the first server alone, and the second lacks the new key.
	h.StartController(noSettling)
	submitted := h.Submit(harness.SpecFor(harness.Secrets))
	for _, run := range []*harness.Process{
		h.StartPlugin(h.Config, "migrate", "secrets"),
		h.StartPlugin(h.Config, "migrate", "secrets", "--key", "k2"),
		h.StartPlugin(h.Config, "migrate", w.Name(), noSettling),
	} {
		harness.Expect(t, h.Wait(run), 1, "apiserver-1", "EndpointSlice", "--min-assurance=Assumed")
	}
	h.WaitPhase(submitted, svmv1.PhaseFailed)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": 10})
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): 3})
	if stored := h.CRD(w.Name()).Status.StoredVersions; !slices.Contains(stored, "v1") {
		t.Errorf("storedVersions = %v", stored)
	}

	harness.Expect(t, h.Plugin("migrate", w.Name(), noSettling, "--min-assurance=Assumed"), 0, "Assumed")

	// A server that has stopped is no obstacle, although its Lease looks live for a while.
	h.Servers[1].Stop()
	harness.Expect(t, h.Plugin("migrate", "secrets", "--key", "k2"), 0, "Verified")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 10})
}

func TestKeyThatCannotBeShownFailsTheRun(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	h.SeedSecrets("team", 5, 16)
	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
	h.Kubectl("create", "clusterrole", "secrets-only", "--verb=get,list,patch", "--resource=secrets")
	h.Kubectl("create", "clusterrolebinding", "secrets-only", "--clusterrole=secrets-only", "--user=limited")
	limited := h.UserConfig("limited")

	harness.Expect(t, h.PluginAs(limited, "migrate", "secrets", "--kms-key-id", "misspelt"), 1, "/metrics", "--min-assurance=Assumed")
	harness.Expect(t, h.PluginAs(limited, "migrate", "secrets", "--dry-run"), 0, "a real run would fail")
	harness.Expect(t, h.Plugin("migrate", "secrets", "-n", "default", "--key", "misspelt"), 1, "cannot be shown to write misspelt")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": 5})

	harness.Expect(t, h.Plugin("migrate", "secrets"), 0, "aescbc:k2")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 5})
}

func TestKubeconfigThatNamesOneServerOfThree(t *testing.T) {
	t.Parallel()
	harness.InNetworkNamespace(t, func() {
		h := harness.New(t, harness.Options{APIServers: 3, OwnAddresses: true, NoAudit: true, Encryption: harness.EncryptSecrets("k1", "k2")})
		h.Install()
		h.SeedSecrets("team", 10, 16)
		h.RotateKeys(harness.EncryptSecrets("k2", "k1"))
		h.Eventually(func(ctx context.Context) error {
			slice, err := h.Kube.DiscoveryV1().EndpointSlices("default").Get(ctx, "kubernetes", metav1.GetOptions{})
			if err == nil && len(slice.Endpoints) != 3 {
				return fmt.Errorf("%d addresses are published", len(slice.Endpoints))
			}
			return err
		})
		trusting := func(ca []byte) *rest.Config {
			config := rest.CopyConfig(h.Config)
			config.CAData = ca
			return config
		}

		// The credentials go to no server that the kubeconfig's authority has not certified.
		untrusted := h.PluginAs(trusting(slices.Concat(h.Servers[0].CA, h.Servers[1].CA)), "migrate", "secrets")
		harness.Expect(t, untrusted, 1, "1 of 3", "192.0.2.3:6443", "certificate")
		h.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": 10})

		h.StartController()
		if status := h.Migrate(harness.SpecFor(harness.Secrets)).Status; status.Assurance != svmv1.AssuranceAgreed {
			t.Errorf("with the shipped roles: %s: %s", status.Assurance, status.AssuranceMessage)
		}
		h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 10})
		harness.Expect(t, h.PluginAs(trusting(h.CA), "migrate", "secrets", "--key", "k2"), 0, "3 API servers write aescbc:k2")
		harness.Expect(t, h.PluginAs(trusting(h.CA), "verify", "secrets", "--key", "k2"), 0)
	})
}
