package keys

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
	"github.com/svm-controller/svm-controller/test/kmsplugin"
)

func TestUnusualServerFlags(t *testing.T) {
	t.Parallel()
	other := harness.New(t, harness.Options{NoAudit: true})
	other.Servers[0].Stop() // Only its etcd is wanted.
	overrides := "--etcd-servers-overrides=/secrets#" + other.EtcdURL + ",batch/*#" + other.EtcdURL
	encrypted := []string{"secrets", "jobs.batch"}
	config := harness.Encrypt(encrypted, harness.AESCBC("k1"))
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: config, APIServerFlags: []string{
		overrides, "--feature-gates=CBORServingAndStorage=true",
	}})
	h.SeedSecrets("team", 5, 16)
	other.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": 5})
	h.Kubectl("create", "job", "-n", "team", "one", "--image=none")
	other.ExpectStored("/registry/jobs/", map[string]int{"k1": 1})

	t.Run("a resource in another etcd", func(t *testing.T) {
		h, args := h.For(t), []string{"--encryption-config", h.WriteFile("*.yaml", []byte(config)), "--etcd-servers", h.EtcdURL}
		expectMention(t, verify(t, h, h.Config, unknown, args...), "--etcd-servers-overrides")
		if counts := stored(verify(t, h, h.Config, safe, append(args, overrides)...)); counts["secrets aescbc:k1"] != 5 || counts["jobs.batch aescbc:k1"] != 1 {
			t.Errorf("counted %v", counts)
		}
	})
	t.Run("check looks for it there too", func(t *testing.T) {
		h := h.For(t)
		check := func(next string, more ...string) harness.Result {
			return h.Plugin(append([]string{"check", "--encryption-config", h.WriteFile("*.yaml", []byte(next))}, more...)...)
		}
		etcd, adds := "--etcd-servers="+h.EtcdURL, harness.Encrypt(encrypted, harness.AESCBC("k1"), harness.AESCBC("k2"))
		otherSecret := withSecret(config, harness.AESCBC("k1"), harness.AESCBC("k2").Secret())
		harness.Expect(t, check(adds, etcd), unknown, "secrets: ", "jobs.batch: ", "--etcd-servers-overrides")
		harness.Expect(t, check(otherSecret, "--snapshot", h.SaveSnapshot()), unknown, "another etcd")
		harness.Expect(t, check(otherSecret, etcd, overrides), notSafe, "secrets: 5 values", "jobs.batch: 1 value")
		harness.Expect(t, check(adds, etcd, overrides), safe)
	})
	t.Run("a missing counter is not plaintext", func(t *testing.T) {
		const counter = "apiserver_storage_transformation_operations_total"
		h := h.For(t)
		filtered := strings.ReplaceAll(h.Kubectl("get", "--raw", "/metrics"), counter, "something_else")
		proxy := h.StartProxy(func(r *http.Request) harness.Fault {
			if r.URL.Path != "/metrics" {
				return nil
			}
			return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { _, _ = io.WriteString(w, filtered) }
		})
		expectMention(t, verify(t, h, harness.Via(proxy.URL, h.Config), unknown, "secrets", "--key", "identity"), counter)
		harness.Expect(t, h.PluginAs(harness.Via(proxy.URL, h.Config), "migrate", "secrets", "--key", "identity"), notSafe, counter)
		expectAssurance(t, migrate(t, h, harness.Via(proxy.URL, h.Config), "secrets", "--key", "identity", "--min-assurance=Assumed"), svmv1.AssuranceAssumed, counter)
	})
	t.Run("CBOR shows its version", func(t *testing.T) {
		h := h.For(t)
		w := h.InstallWidgets(harness.Widgets{})
		h.SeedWidgets(w, "team", 3)
		h.UpdateCRD(w.Name(), harness.StoreAs("v2"))
		h.Eventually(func(context.Context) error {
			if result := h.Plugin("verify", w.Name(), "--etcd-servers", h.EtcdURL); !strings.Contains(result.Stdout, "3 of 3 objects are stale") {
				return fmt.Errorf("got %s", result)
			}
			return nil
		})
	})
}

func TestAKeyIDThatIsReportedBeforeItIsUsed(t *testing.T) {
	t.Parallel()
	plugin := kmsplugin.Start(t, "id-1")
	h := harness.New(t, harness.Options{NoAudit: true, Encryption: plugin.EncryptSecrets("vault")})
	h.SeedSecrets("team", 10, 16)
	// A health check makes the server ask the plugin sooner than its own poll would.
	askUntil := func(done func() bool) {
		h.Eventually(func(ctx context.Context) error {
			if _ = h.Kube.Discovery().RESTClient().Get().AbsPath("/healthz/kms-providers").Do(ctx); !done() {
				return errors.New("the server has not acted on the key ID")
			}
			return nil
		})
	}
	plugin.Announce("id-2")
	askUntil(func() bool {
		metrics, _ := h.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
		return bytes.Contains(metrics, fmt.Appendf(nil, "%x", sha256.Sum256([]byte("id-2"))))
	})
	run := h.StartPlugin(h.Config, "migrate", "secrets", "-o", "json")
	h.WaitForLog(run, "does not write with yet")
	plugin.Rotate("id-2")
	askUntil(run.Exited)
	if counts := succeeded(t, h.Wait(run))[0].Counts; counts.Rewritten != 10 {
		t.Errorf("counts %+v", counts)
	}
	verify(t, h, h.Config, safe, "secrets", "--kms-key-id", "id-2", "--etcd-servers", h.EtcdURL)
	verify(t, h, h.Config, safe, "secrets", "--key", "kms:vault")

	t.Run("each context has its own connection to the plugin", func(t *testing.T) {
		h := h.For(t)
		contexts, err := clientcmd.LoadFromFile(h.Kubeconfig)
		h.Must(err)
		for _, name := range []string{"a", "b", "c"} {
			contexts.Contexts[name] = contexts.Contexts[contexts.CurrentContext]
		}
		text, err := clientcmd.Write(*contexts)
		h.Must(err)
		file := h.WriteFile("*.yaml", []byte(plugin.EncryptSecrets("vault")))
		harness.Expect(t, h.Plugin("check", "--encryption-config", file, "--use-kms", "--all-contexts", "--kubeconfig", h.WriteFile("kubeconfig-*", text)), safe)
	})
}
