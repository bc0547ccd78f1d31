package keys

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
	"github.com/svm-controller/svm-controller/test/kmsplugin"
)

// The API server looks at its file once a minute, so this test takes that long.
func TestLongMainPathHotReload(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets("k1"), HotReload: true})
	h.SeedSecrets("team", 30, 16)
	h.SeedSecrets("zone", 30, 16)

	// A run that names no key is held at its last object, with the others already passed over.
	var held atomic.Bool
	release := make(chan struct{})
	proxy := h.StartProxy(func(r *http.Request) harness.Fault {
		if r.Method == http.MethodPatch && strings.HasSuffix(r.URL.Path, harness.SecretName(29)) {
			held.Store(true)
			return harness.Block(release)
		}
		return nil
	})
	overtaken := h.StartPlugin(harness.Via(proxy.URL, h.Config), "migrate", "secrets", "-n", "zone", "-o", "json")
	h.EventuallyWhile(overtaken, func(context.Context) error {
		if !held.Load() {
			return errors.New("the run has not reached its last object")
		}
		return nil
	})

	early := h.StartPlugin(h.Config, "migrate", "secrets", "-n", "team", "--key", "k2", "-o", "json")
	h.WaitForLog(early, "0 of 1 API servers write k2")
	h.Must(h.Servers[0].WriteEncryption(harness.EncryptSecrets("k2", "k1")))
	expectAssurance(t, succeeded(t, h.Wait(early)), svmv1.AssuranceVerified, "aescbc:k2")
	h.ExpectStored(harness.SecretsPrefix+"team/", map[string]int{"k2": 30})

	close(release)
	succeeded(t, h.Wait(overtaken))
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 60})
	verify(t, h, h.Config, safe, "secrets", "--key", "k2")

	// After a rollback every Secret is still under k2, and the counters still show its writes.
	h.Must(h.Servers[0].WriteEncryption(harness.EncryptSecrets("k1", "k2")))
	h.Eventually(func(ctx context.Context) error {
		passing, err := h.Kube.CoreV1().Secrets("default").Create(ctx, harness.NewSecret("passing", 16), metav1.CreateOptions{})
		if err != nil {
			return err
		}
		return errors.Join(h.Cluster.ExpectStored(ctx, harness.SecretsPrefix+"default/", map[string]int{"k1": 1}),
			h.Kube.CoreV1().Secrets("default").Delete(ctx, passing.Name, metav1.DeleteOptions{}))
	})
	expectMention(t, verify(t, h, h.Config, unknown, "secrets", "--key", "k2"), "since they last loaded their keys")
}

func TestMainPathKMS(t *testing.T) {
	t.Parallel()
	plugin := kmsplugin.Start(t, "id-1")
	h := harness.New(t, harness.Options{Encryption: plugin.EncryptSecrets("vault")})
	h.SeedSecrets("team", 30, 16)
	verify(t, h, h.Config, safe, "secrets", "--kms-key-id", "id-1")

	h.SeedSecrets("zone", 10, 16)
	early := h.StartPlugin(h.Config, "migrate", "secrets", "-n", "team", "--kms-key-id", "id-2", "-o", "json")
	h.WaitForLog(early, "0 of 1 API servers write KMS key ID id-2")
	plugin.Rotate("id-2")
	h.Eventually(func(ctx context.Context) error {
		// A health check makes the server ask the plugin sooner than its own poll would.
		_ = h.Kube.Discovery().RESTClient().Get().AbsPath("/healthz/kms-providers").Do(ctx)
		if !early.Exited() {
			return errors.New("still migrating")
		}
		return nil
	})
	expectAssurance(t, succeeded(t, h.Wait(early)), svmv1.AssuranceVerified, "kms:vault")

	// The provider's name is the same under both IDs, and must not make the old one look current.
	file := h.WriteFile("*.yaml", []byte(plugin.EncryptSecrets("vault")))
	for _, args := range [][]string{
		{"secrets", "--kms-key-id", "id-2"},
		{"secrets", "--key", "vault"},
		{"--encryption-config", file, "--etcd-servers", h.EtcdURL},
	} {
		if finding := verify(t, h, h.Config, notSafe, args...).Resources[0]; finding.Stale != 10 {
			t.Errorf("verify %v: %+v", args, finding)
		}
	}
	expectAssurance(t, migrate(t, h, h.Config, "--encryption-config", file, "--etcd-servers", h.EtcdURL), svmv1.AssuranceVerified, "in etcd")
	values, err := h.Etcd.Get(t.Context(), harness.SecretsPrefix, clientv3.WithPrefix())
	h.Must(err)
	for _, kv := range values.Kvs {
		if !bytes.Contains(kv.Value, []byte("\x12\x04id-2")) { // The envelope's keyID field.
			t.Errorf("%s is not under the new key ID", kv.Key)
		}
	}
	verify(t, h, h.Config, safe, "secrets", "--kms-key-id", "id-2")
	verify(t, h, h.Config, notSafe, "secrets", "--kms-key-id", "id-1")
}
