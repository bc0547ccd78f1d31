package servers_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestLongMainPathServerLosesTheKeyInMidRun(t *testing.T) {
	t.Parallel()
	const secrets = 120
	rotated := harness.EncryptSecrets("k2", "k1")
	h := harness.New(t, harness.Options{APIServers: 2, NoAudit: true, Encryption: harness.EncryptSecrets("k1")})
	h.SeedSecrets("team", secrets, 16)
	h.RotateKeys(rotated)
	admin := harness.Via(h.StartBalancer().URL, h.Config)
	rewritten := func() int { return h.Forms(harness.SecretsPrefix)["k2"] }

	run := h.StartPlugin(admin, "migrate", "secrets", "--max-qps=4")
	h.EventuallyWhile(run, func(context.Context) error {
		if n := rewritten(); n < 12 {
			return fmt.Errorf("only %d are rewritten", n)
		}
		return nil
	})
	h.Servers[1].Stop()
	h.WaitForLog(run, "paused")
	h.Must(h.Servers[1].WriteEncryption(harness.EncryptSecrets("k1")))
	paused := rewritten()
	h.Must(h.Servers[1].Launch()) // It cannot read the rewritten Secrets, so it never becomes ready.
	if harness.KubernetesMinor(t) >= 34 {
		h.WaitForLog(run, "different encryption configurations")
		h.Consistently(2*time.Second, func(context.Context) error {
			if run.Exited() {
				return fmt.Errorf("it has ended: %s", run.Stdout())
			}
			return nil
		})
		run.Kill()
	} else { // With no hash to go by, a read through that server shows it.
		harness.Expect(t, h.Wait(run), 1, "cannot read")
	}
	// Writes that had been let through may still land, and so may the one that finds the key.
	if now := rewritten(); now > paused+4 {
		t.Errorf("%d Secrets were rewritten after the pause", now-paused)
	}

	h.Must(h.Servers[1].RotateKeys(t.Context(), rotated))
	harness.Expect(t, h.PluginAs(admin, "migrate", "secrets"), 0)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": secrets})
}

// The API server looks at its file once a minute, so this test takes that long.
func TestLongMainPathRunJustBeforeAReload(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{NoAudit: true, HotReload: true, Encryption: harness.EncryptSecrets("k0", "k1")})
	h.SeedSecrets("older", 1, 16)
	h.RotateKeys(harness.EncryptSecrets("k1", "k0"))
	h.SeedSecrets("team", 20, 16)
	w := staleWidgets(h, 2)
	h.Kubectl("label", w.Name(), harness.WidgetName(0), "written=again")
	h.Must(h.Servers[0].WriteEncryption(harness.EncryptSecrets("k2", "k1", "k0")))

	early := h.StartPlugin(h.Config, "migrate", "secrets")
	forVersion := h.StartPlugin(h.Config, "migrate", w.Name(), noSettling)
	if result := harness.Expect(t, h.Wait(forVersion), 0); strings.Contains(result.Stderr, "once a minute") {
		t.Errorf("a run for a new storage version waited: %s", result)
	}
	harness.Expect(t, h.Wait(early), 0, "aescbc:k2")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 21})
}
