package rotation

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

// This follows docs/recovery.md.
func TestLongMainPathABackupFromBeforeARotation(t *testing.T) {
	t.Parallel()
	old, rotated := harness.EncryptSecrets("k1"), harness.EncryptSecrets("k2")
	h := harness.New(t, harness.Options{Encryption: old, NoAudit: true})
	h.SeedSecrets("team", 3, 16)
	expect(t, h.Plugin("status", "--exit-code"), fine, "No CRD has an old stored version")
	before, backup, server := h.Snapshot(harness.Secrets), h.SaveSnapshot(), h.Servers[0]

	server.Stop()
	h.Must(errors.Join(server.WriteEncryption(rotated), h.RestoreEtcd(t.Context(), backup, 1000), server.Launch()))
	h.EventuallyWhile(server.Process, func(ctx context.Context) error {
		body, _ := h.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx)
		if !strings.Contains(string(body), "[-]informer-sync") || strings.Contains(string(body), "[-]poststarthook/rbac") {
			return errors.New("it is still starting")
		}
		return nil
	})
	result := expect(t, h.Plugin("status", "--exit-code"), unknown, "Not ready: ", "informer-sync", "secrets cannot be listed", "no matching key was found", "kubectl svm inspect")
	if strings.Contains(result.Stdout, "No CRD has") {
		t.Errorf("it looks healthy: %s", result)
	}

	server.Stop()
	etcd := "--etcd-servers=" + h.EtcdURL
	expect(t, offline(h, "inspect", etcd, "--encryption-config", saved(h, rotated)), failed, "aescbc:k1", harness.SecretsPrefix+"team/"+harness.SecretName(2))
	mended := harness.EncryptSecrets("k2", "k1")
	expect(t, offline(h, "inspect", etcd, "--encryption-config", saved(h, mended)), fine)
	expect(t, offline(h, "check", etcd, "--encryption-config", saved(h, mended)), fine, "none is running")
	h.Must(server.RotateKeys(t.Context(), mended))
	expect(t, h.Plugin("migrate", "--encryption-config", saved(h, mended)), fine)
	expect(t, h.Plugin("check", "--encryption-config", saved(h, rotated), "--current", saved(h, mended), etcd), fine)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"k2": 3})
	if diff := before.Diff(h.Snapshot(harness.Secrets)); diff != "" {
		t.Error(diff)
	}
}

// This follows docs/errors.md.
func TestNoMatchingPrefix(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets("k1"), NoAudit: true})
	h.SeedSecrets("team", 1, 16)
	server, wrong := h.Servers[0], harness.Encrypt([]string{"secrets"}, harness.AESGCM("k2"))
	server.Stop()
	h.Must(errors.Join(server.WriteEncryption(wrong), server.Launch()))
	h.EventuallyWhile(server.Process, func(ctx context.Context) error {
		if _, err := h.Cluster.Kubectl(ctx, "get", "secret", "-n", "team", harness.SecretName(0)); !strings.Contains(fmt.Sprint(err), "no matching prefix found") {
			return fmt.Errorf("got %w", err)
		}
		return nil
	})
	expect(t, offline(h, "inspect", "--etcd-servers", h.EtcdURL, "--encryption-config", saved(h, wrong)), failed, "aescbc:k1")
	h.RotateKeys(harness.Encrypt([]string{"secrets"}, harness.AESGCM("k2"), harness.AESCBC("k1")))
	h.Kubectl("get", "secret", "-n", "team", harness.SecretName(0))
}

// This takes its command from docs/recovery.md.
func TestDeletingWhatNoKeyDecrypts(t *testing.T) {
	t.Parallel()
	both, k1, lost, plain := []string{"secrets", "configmaps"}, harness.AESCBC("k1"), harness.AESGCM("lost"), harness.Identity()
	h := harness.New(t, harness.Options{NoAudit: true})
	h.SeedSecrets("plain", 20, 16)
	_, secondRule, _ := strings.Cut(harness.Encrypt(both[1:], k1, plain), "\nresources:\n")
	h.RotateKeys(harness.Encrypt(both[:1], lost, plain) + secondRule)
	h.SeedSecrets("lost", 3, 16)
	h.Kubectl("create", "configmap", "-n", "lost", "settings")
	h.Servers[0].Stop()

	path, err := harness.RepoPath("docs", "recovery.md")
	h.Must(err)
	page, err := os.ReadFile(path)
	h.Must(err)
	filter := regexp.MustCompile(`jq -r '(.+?)'`).FindSubmatch(page)
	if filter == nil {
		t.Fatal("the page has no jq command")
	}
	want, running := keysIn(h, harness.SecretsPrefix+"lost/"), harness.Encrypt(both, k1, plain)
	// The second file lacks identity and the rule for ConfigMaps, but has all that is needed to read those values.
	for _, file := range []string{running, harness.Encrypt(both[:1], k1)} {
		report := expect(t, offline(h, "inspect", "--etcd-servers", h.EtcdURL, "--encryption-config", saved(h, file), "-o", "json"), failed)
		for _, filter := range []string{".problems[].paths[]", string(filter[1])} {
			named, err := exec.Command(harness.Tool(t, "jq", "jq"), "-r", filter, saved(h, report.Stdout)).Output()
			if got := strings.Fields(string(named)); err != nil || !slices.Equal(got, want) {
				t.Fatalf("%s names %v, want %v: %v", filter, got, want, err)
			}
		}
	}
	for _, key := range want {
		_, err := h.Etcd.Delete(t.Context(), key)
		h.Must(err)
	}
	h.RotateKeys(running)
	if left := h.Snapshot(harness.Secrets); len(left) != 20 {
		t.Errorf("%d Secrets are left", len(left))
	}
	h.Kubectl("get", "configmap", "-n", "lost", "settings")
}
