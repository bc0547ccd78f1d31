package servers_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestQuotaNeedsNoFlag(t *testing.T) {
	t.Parallel()
	const secrets = 100
	h := harness.New(t, harness.Options{
		NoAudit: true, EtcdQuotaBytes: 64 << 20, Encryption: harness.EncryptSecrets("k1"),
		APIServerFlags: []string{"--etcd-compaction-interval=0"},
	})
	h.SeedSecrets("default", secrets, 40<<20/secrets)
	h.RotateKeys(harness.EncryptSecrets("k2", "k1"))

	t.Run("assumed", func(t *testing.T) {
		h := h.For(t)
		for size, want := range map[string]string{"2.147e+09": "of 2.0 GiB", "8.589e+09": "of 8.0 GiB"} {
			config := harness.Via(h.StartProxy(showEtcdSize(size)).URL, h.Config)
			harness.Expect(t, h.PluginAs(config, "migrate", "secrets"), 1, want, "assumed", "--etcd-quota-bytes")
		}
		h.ExpectStored(harness.SecretsPrefix, map[string]int{"k1": secrets})
	})

	t.Run("read from etcd", func(t *testing.T) {
		h := h.For(t)
		run := h.StartPlugin(h.Config, append([]string{"migrate", "secrets"}, h.EtcdFlags()...)...)
		h.WaitForLog(run, "of 64 MiB")
		h.Eventually(func(ctx context.Context) error {
			if run.Exited() {
				return nil
			}
			return errors.Join(errors.New("it is still running"), h.Compact(ctx))
		})
		harness.Expect(t, h.Wait(run), 0)
		h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": secrets})
		if alarms := h.Alarms(); len(alarms) > 0 {
			t.Errorf("etcd raised %v", alarms)
		}
	})
}

var etcdSize = regexp.MustCompile(`(?m)^(apiserver_storage_size_bytes\{.*\}) .*$`)

// showEtcdSize stands in for a database of gigabytes.
func showEtcdSize(size string) harness.Hook {
	return func(r *http.Request) harness.Fault {
		if !strings.HasSuffix(r.URL.Path, "/metrics") {
			return nil
		}
		return func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
			r.Header.Set("Accept", "text/plain")
			r.Header.Set("Accept-Encoding", "identity")
			reply := httptest.NewRecorder()
			forward.ServeHTTP(reply, r)
			w.Header().Set("Content-Type", "text/plain")
			w.WriteHeader(reply.Code)
			_, _ = w.Write(etcdSize.ReplaceAll(reply.Body.Bytes(), []byte("$1 "+size))) // The client may have gone.
		}
	}
}
