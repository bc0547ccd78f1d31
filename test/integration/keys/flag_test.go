package keys

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

const encryptionFlag = "--encryption-provider-config"

func TestLongMainPathWithoutTheEncryptionFlag(t *testing.T) {
	t.Parallel()
	encrypts := harness.Encrypt([]string{"secrets"}, harness.AESCBC("k1"), harness.Identity())
	h := harness.New(t, harness.Options{NoAudit: true})
	h.SeedSecrets("team", 3, 16)
	file, server := h.WriteFile("*.yaml", []byte(encrypts)), h.Servers[0]

	t.Run("before it is first set", func(t *testing.T) {
		h := h.For(t)
		before := h.Stored(harness.SecretsPrefix)
		harness.Expect(t, h.Plugin("status", "--exit-code"), safe, encryptionFlag)
		harness.Expect(t, h.Plugin("check", "--encryption-config", file), safe, encryptionFlag)
		for _, args := range [][]string{
			{"migrate", "secrets", "--key", "k1"},
			{"migrate", "--encryption-config", file},
			{"check", "--encryption-config", file, "--current", file},
		} {
			result := h.Plugin(args...)
			if result.ExitCode == safe || !strings.Contains(result.Stdout, encryptionFlag) {
				t.Errorf("%v: %s", args, result)
			}
		}
		if after := h.Stored(harness.SecretsPrefix); fmt.Sprint(after) != fmt.Sprint(before) {
			t.Errorf("etcd had %v, and has %v", before, after)
		}
	})

	t.Run("after it is lost", func(t *testing.T) {
		h := h.For(t)
		h.RotateKeys(encrypts)
		h.SeedSecrets("encrypted", 1, 16)
		server.Stop()
		h.Must(errors.Join(os.Remove(server.EncryptionFile), server.Launch()))
		h.EventuallyWhile(server.Process, func(ctx context.Context) error {
			body, _ := h.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx)
			if !strings.Contains(string(body), "[-]informer-sync") || strings.Contains(string(body), "[-]poststarthook/rbac") {
				return errors.New("it is still starting")
			}
			return nil
		})
		harness.Expect(t, h.Plugin("status", "--exit-code"), unknown, "Start kube-apiserver with "+encryptionFlag)
		harness.Expect(t, h.Plugin("migrate", "secrets", "--monitor-sync-timeout=5s"), notSafe, encryptionFlag)
	})
}
