package rotation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	inspectcmd "github.com/svm-controller/svm-controller/internal/cli/inspect"
	"github.com/svm-controller/svm-controller/test/harness"
	"github.com/svm-controller/svm-controller/test/kmsplugin"
)

// This follows docs/fix/key.md.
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

// This follows docs/fix/key.md.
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

func TestLongMainPathDeletingWhatNoKeyDecrypts(t *testing.T) {
	t.Parallel()
	both, k1, lost, plain := []string{"secrets", "configmaps"}, harness.AESCBC("k1"), harness.AESGCM("lost"), harness.Identity()
	h := harness.New(t, harness.Options{NoAudit: true})
	h.SeedSecrets("plain", 20, 16)
	_, secondRule, _ := strings.Cut(harness.Encrypt(both[1:], k1, plain), "\nresources:\n")
	h.RotateKeys(harness.Encrypt(both[:1], lost, plain) + secondRule)
	h.SeedSecrets("lost", 3, 16)
	h.Kubectl("create", "configmap", "-n", "lost", "settings")
	want, running := keysIn(h, harness.SecretsPrefix+"lost/"), harness.Encrypt(both, k1, plain)
	inspect := func(text string, more ...string) []string {
		return append([]string{"inspect", "--etcd-servers", h.EtcdURL, "--encryption-config", saved(h, text)}, more...)
	}
	deletions := func(result harness.Result) (paths, commands []string) {
		for _, deletion := range harness.Decode[inspectcmd.Output](t, expect(t, result, failed)).Deletions {
			paths, commands = append(paths, deletion.Path), append(commands, deletion.Command)
		}
		return paths, commands
	}
	// The server still has the key, and only this copy of its file lacks it.
	if paths, _ := deletions(expect(t, h.Plugin(inspect(running, "-o", "json")...), failed, "the API server reads secrets lost/")); paths != nil {
		t.Fatalf("healthy Secrets would be deleted: %v", paths)
	}
	fromBackup := offline(h, "inspect", "--snapshot", h.SaveSnapshot(), "--encryption-config", saved(h, running), "-o", "json")
	if paths, _ := deletions(fromBackup); paths != nil {
		t.Fatalf("a backup leads to deletions: %v", paths)
	}
	expect(t, offline(h, "inspect", "--snapshot", h.SaveSnapshot(), "--encryption-config", saved(h, running)), failed, "Look for the missing key")

	newAdmin(t, h, "").launch(running, h.Servers[0])
	// This file lacks identity and the rule for ConfigMaps, but has all that is needed to read those values.
	report := offline(h, inspect(harness.Encrypt(both[:1], k1), "-o", "json")...)
	paths, inEtcd := deletions(report)
	var named []string
	for _, problem := range harness.Decode[inspectcmd.Output](t, report).Problems {
		named = append(named, problem.Paths...)
	}
	if !slices.Equal(paths, want) || !slices.Equal(named, want) {
		t.Fatalf("it deletes %v and names %v, want %v", paths, named, want)
	}
	expect(t, runAsPrinted(t, h, h.Dir, inEtcd[0]), fine)
	script := printedCommands(expect(t, h.Plugin(inspect(running)...), failed, "Only if it is gone for good").Stdout, "(kubectl|etcdctl) del\\w*")
	if throughAPI := strings.Contains(script, "ignoreStoreReadError"); throughAPI != (harness.KubernetesMinor(t) >= 37) {
		t.Errorf("on this release it prints\n%s", script)
	}
	expect(t, runAsPrinted(t, h, h.Dir, script), fine)
	h.RotateKeys(running)
	if left := h.Snapshot(harness.Secrets); len(left) != 20 {
		t.Errorf("%d Secrets are left", len(left))
	}
	h.Kubectl("get", "configmap", "-n", "lost", "settings")
}

func TestNoDeletionForAValueThatAKMSMayStillRead(t *testing.T) {
	t.Parallel()
	running := kmsplugin.Start(t, "first").EncryptSecrets("vault")
	h := harness.New(t, harness.Options{Encryption: running, NoAudit: true})
	h.SeedSecrets("team", 2, 16)
	h.Servers[0].Stop()
	pluginDown := regexp.MustCompile(`unix://[^"]+`).ReplaceAllString(running, "unix://"+filepath.Join(h.Dir, "absent.sock"))
	for text, code := range map[string]int{pluginDown: unknown, harness.EncryptSecrets("k1"): failed} {
		report := inspected(t, h, code, "--etcd-servers", h.EtcdURL, "--encryption-config", saved(h, text), "--use-kms")
		if len(report.Deletions) > 0 {
			t.Errorf("it would delete %v", report.Deletions)
		}
	}
}

// seedUnder stores Secrets until the first secret of a file takes one of them for its own.
func seedUnder(t *testing.T, h *harness.T, namespace, file string) {
	for round := range 20 {
		h.SeedSecrets(fmt.Sprint(namespace, round), 200, 16)
		result := offline(h, "inspect", "--etcd-servers", h.EtcdURL, "--encryption-config", saved(h, file), "-o", "json")
		for _, problem := range harness.Decode[inspectcmd.Output](t, result).Problems {
			if slices.ContainsFunc(problem.IntactPaths, func(path string) bool { return strings.Contains(path, "/"+namespace) }) {
				return
			}
		}
	}
	t.Fatal("no value was taken by the wrong secret")
}

func TestLongMainPathTwoAESCBCSecretsUnderOneName(t *testing.T) {
	t.Parallel()
	first := harness.EncryptSecrets("k1")
	withSecrets := func(names ...string) string {
		text := harness.EncryptSecrets(names...)
		return regexp.MustCompile(`name: "\w+"`).ReplaceAllString(text, `name: "k1"`)
	}
	h := harness.New(t, harness.Options{Encryption: first, NoAudit: true})
	seedUnder(t, h, "early", withSecrets("again", "k1"))
	before := h.Snapshot(harness.Secrets)
	// The key is made again under its name. The server never becomes ready, but takes writes.
	a := newAdmin(t, h, withSecrets("again"))
	a.launch(a.text(), h.Servers[0])
	seedUnder(t, h, "late", withSecrets("k1", "again"))
	stored := len(h.Stored(harness.SecretsPrefix))

	dir := filepath.Dir(a.file)
	write := func(name, text string) { h.Must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	read := func(name string) string {
		if mode, _ := statOf(h, filepath.Join(dir, name)); mode != 0o600 {
			t.Errorf("%s has mode %s", name, mode)
		}
		text, _ := os.ReadFile(filepath.Join(dir, name))
		return string(text)
	}
	write("old.yaml", first)
	run := func(code int, script string, texts ...string) string {
		t.Helper()
		return expect(t, runAsPrinted(t, h, dir, script), code, texts...).Stdout
	}
	output := run(failed, "kubectl svm inspect --etcd-servers "+h.EtcdURL+" --encryption-config encryption.yaml --encryption-config old.yaml",
		"old.yaml has the key aescbc:k1", "turns them into garbage")
	output = run(failed, printedCommands(output, "kubectl svm"), "Wrote merged.yaml")
	run(badInput, "kubectl svm inspect --etcd-servers "+h.EtcdURL+" --encryption-config old.yaml --write-merged merged.yaml", "exists")
	a.launch(read("merged.yaml"), h.Servers[0])
	if result := h.Plugin("migrate", "secrets", "--dry-run", "--monitor-sync-timeout=20s"); strings.Contains(result.Stderr, "Outage") || !strings.Contains(result.Stdout, "inspect") {
		t.Errorf("migrate does not say that a value is unreadable: %s", result)
	}
	run(fine, printedCommands(output, "kubectl patch"))
	run(fine, printedCommands(output, "kubectl svm"), "Readable: a server with swapped.yaml")

	write("encryption.yaml", read("swapped.yaml"))
	a.restart(h.Servers...)
	expect(t, h.Plugin("migrate", "--encryption-config", a.file), fine)
	p := a.rotate("-o", "json")
	a.deploy(p, addKey, writeKey, removeKey)
	a.ended(p, nil, stored)
	after := h.Snapshot(harness.Secrets)
	maps.DeleteFunc(after, func(key string, _ *unstructured.Unstructured) bool { return strings.HasPrefix(key, "late") })
	if diff := before.Diff(after); diff != "" {
		t.Error(diff)
	}
}

func TestAMissingKeyIsFoundBesideTheFile(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets("k1"), NoAudit: true})
	h.SeedSecrets("team", 2, 16)
	backup, a := h.SaveSnapshot(), newAdmin(t, h, harness.EncryptSecrets("k1"))
	p := a.rotate()
	exit := a.deploying(p, addKey)
	p.Kill()
	exit(1)
	// Whatever manages the file has replaced it, and a later rotation's archive has a key of the right name.
	dir := filepath.Dir(a.file)
	h.Must(os.WriteFile(a.file, []byte(harness.EncryptSecrets("k9")), 0o600))
	impostor := strings.Replace(harness.EncryptSecrets("k1"), harness.AESCBC("k1").Secret(), harness.AESCBC("k8").Secret(), 1)
	h.Must(os.WriteFile(filepath.Join(dir, "encryption.retired-k1.yaml"), []byte(impostor), 0o600))
	h.Must(os.WriteFile(filepath.Join(dir, "encryption.retired-broken.yaml"), []byte("{"), 0o600))

	result := offline(h, "inspect", "--snapshot", backup, "--encryption-config", a.file)
	expect(t, result, failed, a.file+".rotation has the key aescbc:k1", "retired-broken.yaml was not searched")
	expect(t, runAsPrinted(t, h, dir, printedCommands(result.Stdout, "kubectl svm")), fine, "Readable")
	merged, err := os.ReadFile(filepath.Join(dir, "merged.yaml"))
	h.Must(err)
	if keys := keyMaterial.FindAllString(string(merged), -1); !slices.Equal(keys, []string{harness.AESCBC("k9").Secret(), harness.AESCBC("k1").Secret()}) {
		t.Errorf("the merged file has %d keys, or the wrong ones", len(keys))
	}
}
