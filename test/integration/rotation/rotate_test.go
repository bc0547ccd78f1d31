package rotation

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	inspectcmd "github.com/svm-controller/svm-controller/internal/cli/inspect"
	rotatecmd "github.com/svm-controller/svm-controller/internal/cli/rotate"
	"github.com/svm-controller/svm-controller/test/harness"
	"github.com/svm-controller/svm-controller/test/kmsplugin"
)

const addKey, writeKey, removeKey = "AddKey", "WriteKey", "RemoveKey"

// rotated waits for success, and returns the one new key's name.
func (a *admin) rotated(p *harness.Process) (string, rotatecmd.Output) {
	a.t.Helper()
	out := harness.Decode[rotatecmd.Output](a.t, expect(a.t, a.Wait(p), fine))
	if out.Result != "Rotated" || len(out.NewKeys) != 1 {
		a.t.Fatalf("got %+v", out)
	}
	if leases := a.Kubectl("get", "leases", "-n", "kube-system"); strings.Contains(leases, "svm") {
		a.t.Errorf("a Lease is left: %s", leases)
	}
	return out.NewKeys[0].Name, out
}

func statOf(h *harness.T, path string) (mode os.FileMode, owner uint32) {
	info, err := os.Stat(path)
	h.Must(err)
	return info.Mode(), info.Sys().(*syscall.Stat_t).Uid
}

func TestMainPathRotate(t *testing.T) {
	t.Parallel()
	k1 := harness.AESCBC("k1")
	_, second, _ := strings.Cut(harness.Encrypt([]string{"configmaps"}, k1, harness.Identity()), "\nresources:\n")
	original := "# Ask the platform team.\n" + harness.EncryptSecrets("k1") + "# Since the audit.\n" + second
	if harness.KubernetesMinor(t) == 30 { // Later releases refuse an unknown field.
		original += "owner: platform\n"
	}
	h := harness.New(t, harness.Options{Encryption: original, NoAudit: true})
	h.SeedSecrets("team", 20, 16)
	expect(t, h.Plugin("inspect"), fine, "Encrypted: all 20 secrets", "aescbc:k1")
	before, backup, a := h.Snapshot(harness.Secrets), h.SaveSnapshot(), newAdmin(t, h, original)
	h.Must(os.Chmod(a.file, 0o640))
	_ = os.Chown(a.file, 4321, 4321) // Only root may.
	mode, owner := statOf(h, a.file)

	expect(t, h.Wait(a.rotate("--dry-run")), fine, "5. Archive and remove aescbc:k1", "nothing was changed")
	if files, _ := os.ReadDir(filepath.Dir(a.file)); len(files) != 1 || a.text() != original {
		t.Fatalf("a dry run left %v", files)
	}
	// Another cluster's file, with the same names for other secrets.
	elsewhere := newAdmin(t, h, strings.ReplaceAll(original, k1.Secret(), harness.AESCBC("elsewhere").Secret()))
	if !showsHash(t, h) {
		result := h.Plugin("rotate", "--encryption-config", elsewhere.file, "--deploy", "exit 9")
		expect(t, result, unknown, "--etcd-servers", "Nothing was changed")
	}
	elsewhere.refuses(failed, nil)
	newAdmin(t, h, harness.EncryptSecrets("k0")).refuses(failed, nil)

	p := a.rotate()
	exit := a.deploying(p, addKey)
	expect(t, h.Wait(a.rotate()), failed, "another kubectl svm rotate")
	fromCopy := newAdmin(t, h, original)
	if expect(t, h.Wait(fromCopy.rotate()), failed, "another rotation", a.file); fromCopy.text() != original {
		t.Error("the second rotation wrote its file")
	}
	expect(t, h.Plugin("status"), fine, "rotation is unfinished", "rotate --encryption-config "+a.file)
	h.WaitForLog(p, "The plan for the cluster ")
	h.Servers[0].Stop()
	exit(7)
	expect(t, h.Wait(p), failed, "exit status 7", "run the same command again")
	firstFile := a.text()

	h.Must(os.WriteFile(a.file, []byte(firstFile+"# edited\n"), 0))
	expect(t, h.Wait(a.rotate()), badInput, "was edited")
	h.Must(os.WriteFile(a.file, []byte(original), 0))
	p = a.rotate("-o", "json")
	a.deploy(p, addKey, writeKey, removeKey)
	name, out := a.rotated(p)

	h.ExpectStored(harness.SecretsPrefix, map[string]int{name: 20})
	if diff := before.Diff(h.Snapshot(harness.Secrets)); diff != "" {
		t.Error(diff)
	}
	secret := keyMaterial.FindString(a.text())
	if want := strings.NewReplacer(`"k1"`, name, k1.Secret(), secret).Replace(original); a.text() != want || !strings.Contains(firstFile, secret) {
		t.Errorf("the file is not the original with the first new key:\n%s", a.text())
	}
	if gotMode, gotOwner := statOf(h, a.file); gotMode != mode || gotOwner != owner {
		t.Errorf("the file has mode %s and owner %d", gotMode, gotOwner)
	}
	if gotMode, _ := statOf(h, out.Archive); gotMode != 0o600 {
		t.Errorf("the archive has mode %s", gotMode)
	}
	expect(t, offline(h, "inspect", "--etcd-servers", h.EtcdURL, "--encryption-config", a.file), fine)
	expect(t, offline(h, "inspect", "--snapshot", backup, "--encryption-config", a.file), failed, "encryption.retired-k1.yaml has the key aescbc:k1")
	expect(t, offline(h, "inspect", "--snapshot", backup, "--encryption-config", out.Archive), fine)
}

func TestAKillAtEveryStageOnThreeServers(t *testing.T) {
	t.Parallel()
	const secrets = 60
	h := harness.New(t, harness.Options{APIServers: 3, Encryption: harness.EncryptSecrets("k1"), NoAudit: true})
	h.SeedSecrets("team", secrets, 16)
	// Neither a webhook that changes nothing nor a restart of etcd calls for a flag.
	h.StartAdmissionWebhook(harness.Admission{Resource: harness.Secrets.GroupResource(), Mutate: func(*admissionv1.AdmissionRequest) string { return "" }})
	h.RestartEtcd()
	a, stop := newAdmin(t, h, harness.EncryptSecrets("k1")), keepBusy(t, h, "team")
	var firstSecret string
	backup := h.SaveSnapshot()
	// killInDeploy leaves the command running, and the last server behind when the next one ends.
	killInDeploy := func(p *harness.Process, stage string, args ...string) *harness.Process {
		exit := a.deploying(p, stage)
		if stage == addKey {
			firstSecret = keyMaterial.FindAllString(a.text(), -1)[1]
		}
		a.restart(h.Servers[0])
		p.Kill()
		p = a.rotate(args...)
		h.WaitForLog(p, "an earlier run has not ended")
		exit(1)
		exit, file := a.deploying(p, stage), a.text()
		a.restart(h.Servers[1])
		exit(0)
		h.WaitForLog(p, "loaded by 2 of 3 API servers, and not yet by "+h.Servers[2].Hostname)
		if a.text() != file {
			t.Fatalf("%s went on without the last server", stage)
		}
		a.restart(h.Servers[2])
		return p
	}

	p := killInDeploy(killInDeploy(a.rotate(), addKey), writeKey, "--max-qps=1")
	h.WaitForLog(p, "Stage 3 of 5")
	h.WaitForLog(p, "secrets: ")
	if p.Kill(); h.Forms(harness.SecretsPrefix)["k1"] == 0 {
		t.Fatal("the migration had ended")
	}
	p = a.rotate()
	h.WaitForLog(p, "Stage 4 of 5")
	p.Kill()
	name, out := a.rotated(killInDeploy(a.rotate(), removeKey, "-o", "json"))
	stop()
	expect(t, offline(h, "check", "--snapshot", backup, "--encryption-config", out.Archive), fine, "Safe to restore")
	expect(t, offline(h, "check", "--snapshot", backup, "--encryption-config", a.file), failed, "aescbc:k1")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{name: secrets + len(h.Servers)})
	if left := keyMaterial.FindAllString(a.text(), -1); len(left) != 1 || left[0] != firstSecret {
		t.Errorf("the file has %d keys, or not the first new one", len(left))
	}
}

// A server looks at its file once a minute, so this takes three.
func TestByHandWithHotReload(t *testing.T) {
	t.Parallel()
	h := harness.New(t, harness.Options{APIServers: 2, HotReload: true, Encryption: harness.EncryptSecrets("k1"), NoAudit: true})
	h.SeedSecrets("team", 10, 16)
	a, stop := newAdmin(t, h, harness.EncryptSecrets("k1")), keepBusy(t, h, "team")
	p := a.byHand("-o", "json")
	for _, stage := range []string{"for reading", "Write secrets with", "remove aescbc:k1"} {
		h.EventuallyWhile(p, func(context.Context) error {
			if !regexp.MustCompile(stage + ".*, and deploy\nNow copy ").MatchString(p.Logs()) {
				return errors.New("it does not ask for " + stage)
			}
			return nil
		})
		for _, server := range h.Servers {
			h.Must(server.WriteEncryption(a.text()))
		}
	}
	name, _ := a.rotated(p)
	stop()
	h.ExpectStored(harness.SecretsPrefix, map[string]int{name: 12})
}

func TestFromPlaintextToKMSAndItsNextKey(t *testing.T) {
	t.Parallel()
	plugin, original := kmsplugin.Start(t, "first"), harness.Encrypt([]string{"secrets"}, harness.Identity())
	h := harness.New(t, harness.Options{Encryption: original, NoAudit: true})
	h.SeedSecrets("team", 10, 16)
	a := newAdmin(t, h, original)

	h.Must(os.Chmod(a.file, 0o644))
	a.refuses(failed, nil, "mode 0644", "0600")
	h.Must(os.Chmod(a.file, 0o600))

	p := a.rotate("-o", "json")
	a.deploy(p, addKey, writeKey)
	name, _ := a.rotated(p)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{name: 10})

	toKMS := []string{"--provider=kms", "--kms-endpoint", plugin.Endpoint(), "-o", "json"}
	expect(t, h.Wait(a.rotate(toKMS...)), unknown, "--use-kms", "NotStarted")
	p = a.rotate(append(toKMS, "--use-kms")...)
	a.deploy(p, addKey, writeKey, removeKey)
	name, _ = a.rotated(p)
	h.ExpectStored(harness.SecretsPrefix, map[string]int{name: 10})

	counted := harness.Decode[inspectcmd.CensusOutput](t, expect(t, h.Plugin("inspect", "-o", "json"), fine))
	if len(counted.Stored) != 1 || counted.Stored[0].KeyIDHash != fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("first"))) {
		t.Errorf("counted %+v", counted)
	}

	file := a.text()
	expect(t, h.Wait(a.rotate("--active-deadline-seconds=5")), failed, "ran out")
	p = a.rotate()
	h.WaitForLog(p, "Waiting: 0 of 1 API servers have seen the new KMS key ID")
	plugin.Rotate("second")
	if expect(t, h.Wait(p), fine, "Do not delete it from the KMS"); a.text() != file {
		t.Error("the file has changed")
	}
	inspect := []string{"inspect", "--etcd-servers", h.EtcdURL, "--encryption-config", a.file}
	expect(t, offline(h, inspect...), unknown, "NotTried")
	if keys := inspected(t, h, fine, append(inspect[1:], "--use-kms")...).Keys; len(keys) != 1 || keys[0].KeyID != "second" || keys[0].Objects != 10 {
		t.Errorf("etcd holds %+v", keys)
	}
	expect(t, h.Plugin("verify", "--encryption-config", a.file, "--etcd-servers", h.EtcdURL, "--use-kms"), fine)
}

func TestARuleUnderKMSIsNotCalledRotated(t *testing.T) {
	t.Parallel()
	_, local, _ := strings.Cut(harness.Encrypt([]string{"configmaps"}, harness.AESCBC("k1"), harness.Identity()), "\nresources:\n")
	original := kmsplugin.Start(t, "first").EncryptSecrets("vault") + local
	h := harness.New(t, harness.Options{Encryption: original, NoAudit: true})
	h.SeedSecrets("team", 3, 16)
	a := newAdmin(t, h, original)
	p := a.rotate()
	a.deploy(p, addKey, writeKey, removeKey)
	expect(t, h.Wait(p), fine, "now encrypts configmaps.\n", "Not rotated: secrets,")
	h.ExpectStored(harness.SecretsPrefix, map[string]int{"vault": 3})
}

func TestAWildcardNeedsEtcd(t *testing.T) {
	t.Parallel()
	original := harness.Encrypt([]string{"*.*"}, harness.AESGCM("k1"))
	h := harness.New(t, harness.Options{Encryption: original, NoAudit: true})
	h.Kubectl("create", "service", "nodeport", "web", "--tcp=80")
	a := newAdmin(t, h, original)
	a.refuses(unknown, []string{"--provider=secretbox"}, "--etcd-servers")
	p := a.rotate("--provider=secretbox", "--etcd-servers", h.EtcdURL)
	a.deploy(p, addKey, writeKey, removeKey)
	result := expect(t, h.Wait(p), fine, "Rotated")
	if lines := strings.Count(result.Stdout, "\n"); lines > 30 {
		t.Errorf("the result has %d lines:\n%s", lines, result.Stdout)
	}
	t.Log(result)
	name := regexp.MustCompile(`Rotated: secretbox:(\S+)`).FindStringSubmatch(result.Stdout)[1]
	for _, object := range h.Stored("/registry/") {
		ownRecord := strings.Contains(object.Key, "/ranges/") || strings.Contains(object.Key, "serverleases/")
		if !ownRecord && (object.Provider != "secretbox" || object.KeyName != name) {
			t.Errorf("%s is under %s:%s", object.Key, object.Provider, object.KeyName)
		}
	}
}
