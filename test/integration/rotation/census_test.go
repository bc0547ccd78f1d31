package rotation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	inspectcmd "github.com/svm-controller/svm-controller/internal/cli/inspect"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestLongMainPathInspectCountsEachKeyThroughTheAPI(t *testing.T) {
	t.Parallel()
	secrets, a, b, c, plain := []string{"secrets"}, harness.AESCBC("a"), harness.AESCBC("b"), harness.Secretbox("c"), harness.Identity()
	h := harness.New(t, harness.Options{NoAudit: true})
	h.SeedSecrets("plain", 7, 16)
	for i, keys := range [][]harness.Key{{a, plain}, {c, a, plain}, {b, a, c, plain}} {
		h.RotateKeys(harness.Encrypt(secrets, keys...))
		h.SeedSecrets(fmt.Sprint("team", i), 10+i, 16)
	}
	want := map[string]int{"identity:": 7, "aescbc:a": 10, "secretbox:c": 11, "aescbc:b": 12}
	count := func(result harness.Result) (inspectcmd.CensusOutput, map[string]int) {
		out, counts := harness.Decode[inspectcmd.CensusOutput](t, result), map[string]int{}
		for _, stored := range out.Stored {
			counts[stored.Provider+":"+stored.Name] += stored.Objects
		}
		return out, counts
	}
	stored := h.Stored(harness.SecretsPrefix)
	out, counts := count(expect(t, h.Plugin("inspect", "-o", "json"), fine))
	if !maps.Equal(counts, want) || out.Objects != 40 || out.Audit == nil || out.Audit.Cluster == "" {
		t.Errorf("got %+v", out)
	}
	expect(t, h.Plugin("inspect", "secrets", "configmaps"), fine, "Partly encrypted", "configmaps  identity (plain text)")
	expect(t, h.Plugin("inspect", "secrts"), badInput, "secrets")

	// Other clients' reads may leave objects untold, but never put one under another key.
	busy, stop := context.WithCancel(t.Context())
	var reading sync.WaitGroup
	reading.Go(func() {
		for busy.Err() == nil {
			_, _ = h.Kube.CoreV1().Secrets("team0").Get(busy, harness.SecretName(0), metav1.GetOptions{})
		}
	})
	out, counts = count(h.Plugin("inspect", "-o", "json"))
	stop()
	reading.Wait()
	for key, n := range counts {
		if n > want[key] && !strings.HasPrefix(key, ":") || out.Verdict == "Counted" && !maps.Equal(counts, want) {
			t.Errorf("beside another client, got %+v", out)
		}
	}
	if !slices.Equal(stored, h.Stored(harness.SecretsPrefix)) {
		t.Error("something was written")
	}

	// These are the permissions that docs/tasks/distributions.md goes through, for a cluster whose control plane is a provider's.
	user := h.UserConfig("auditor")
	grant := func(name string, rule ...string) {
		h.Kubectl(append([]string{"create", "clusterrole", name}, rule...)...)
		h.Kubectl("create", "clusterrolebinding", name, "--clusterrole="+name, "--user=auditor")
	}
	says := func(code int, text string) {
		t.Helper()
		h.Eventually(func(context.Context) error {
			if result := h.PluginAs(user, "inspect"); result.ExitCode != code || !strings.Contains(result.Stdout, text) {
				return fmt.Errorf("want %q, got %s", text, result)
			}
			return nil
		})
	}
	says(unknown, "Allow get on the non-resource URL /metrics")
	grant("metrics", "--verb=get", "--non-resource-url=/metrics")
	says(unknown, "Allow list on Leases")
	grant("leases", "--verb=list", "--resource=leases")
	says(unknown, "Allow list and get on secrets")
	grant("secrets", "--verb=list,get", "--resource=secrets")
	says(fine, "7 of 40 secrets are in plain text")
}
