package rotation

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	inspectcmd "github.com/svm-controller/svm-controller/internal/cli/inspect"
	rotatecmd "github.com/svm-controller/svm-controller/internal/cli/rotate"
	"github.com/svm-controller/svm-controller/test/harness"
	"github.com/svm-controller/svm-controller/test/kmsplugin"
)

const enable, abort = "Enable", "Abort"

// change is a rotation with --to, on three servers.
type change struct {
	next string
	// form is what the Secrets are stored under afterwards.
	form string
	// abortIn is the stage in whose deploy the admin gives up, if any.
	abortIn string
}

// drawChange has every other seed give up, in each stage in turn.
func drawChange(seed uint64) *change {
	random := rand.New(rand.NewPCG(seed, 2))
	both := []string{"secrets", "serviceaccounts"}
	c := oneOf(random,
		change{next: harness.Encrypt(both, harness.Secretbox("k2"), harness.Identity()), form: "k2"},
		change{next: harness.Encrypt(both, harness.AESGCM("k2")), form: "k2"},
		change{next: harness.Encrypt(both[1:], harness.AESCBC("k2"), harness.Identity()), form: "v1"},
	)
	if seed%2 == 0 {
		c.abortIn = []string{addKey, removeKey, writeKey}[seed/2%3]
	}
	return &c
}

// ended checks the result of a rotation that has run to its end. It may have been one with --to, or have been aborted.
func (a *admin) ended(p *harness.Process, c *change, secrets int) {
	a.t.Helper()
	if c == nil {
		name, _ := a.rotated(p)
		a.ExpectStored(harness.SecretsPrefix, map[string]int{name: secrets})
		return
	}
	out := harness.Decode[rotatecmd.Output](a.t, expect(a.t, a.Wait(p), fine))
	for _, server := range a.Servers {
		if text, _ := os.ReadFile(server.EncryptionFile); string(text) != a.text() {
			a.t.Errorf("%s has another file", server.Hostname)
		}
	}
	if _, err := os.Stat(a.file + ".rotation"); err == nil || strings.Contains(a.Kubectl("get", "leases", "-n", "kube-system"), "svm") {
		a.t.Error("the rotation is unfinished")
	}
	expect(a.t, offline(a.T, "inspect", "--etcd-servers", a.EtcdURL, "--encryption-config", a.file, "--use-kms"), fine)
	if c.abortIn == "" {
		a.ExpectStored(harness.SecretsPrefix, map[string]int{c.form: secrets})
		if out.Result != "Rotated" || a.text() != c.next {
			a.t.Errorf("the result is %s, with the file\n%s", out.Result, a.text())
		}
		return
	}
	a.SeedSecrets("afterwards", 1, 16)
	a.ExpectStored(harness.SecretsPrefix+"afterwards/", map[string]int{"k1": 1})
	if out.Result != "Aborted" {
		a.t.Errorf("the result is %s", out.Result)
	}
}

func (a *admin) aim(next string) { a.goal = []string{"--to", saved(a.T, next)} }

func (a *admin) giveUp() { a.goal = []string{"--abort"} }

// printedCommands returns the indented lines that run a program.
func printedCommands(output, program string) string {
	return strings.Join(regexp.MustCompile(`(?m)^    `+program+` .*$`).FindAllString(output, -1), "\n")
}

// runAsPrinted has etcdctl on its PATH too.
func runAsPrinted(t *testing.T, h *harness.T, dir, script string) harness.Result {
	t.Helper()
	if script == "" {
		t.Fatal("no command was printed")
	}
	etcdctl := filepath.Dir(harness.Tool(t, "etcdctl", "etcd=3.4.16"))
	shell := harness.Shell{Cluster: h.Cluster, Config: h.Config, Dir: dir}
	if !strings.Contains(script, "--endpoints") { // The plugin was not told where etcd is.
		shell.Env = []string{"ETCDCTL_ENDPOINTS=" + h.EtcdURL}
	}
	result, err := shell.Run(t.Context(), `PATH="$PATH:`+etcdctl+"\"\n"+script)
	h.Must(err)
	return result
}

func TestLongMainPathEncryptionIsTurnedOnFromNothingAndOffAgain(t *testing.T) {
	t.Parallel()
	const secrets = 30
	h := harness.New(t, harness.Options{NoAudit: true})
	h.SeedSecrets("team", secrets, 64)
	before := h.Snapshot(harness.Secrets)
	first, err := h.Kube.CoreV1().Secrets("team").Get(t.Context(), harness.SecretName(0), metav1.GetOptions{})
	h.Must(err)
	leaks := func(snapshot string) bool {
		content, err := os.ReadFile(snapshot)
		h.Must(err)
		return bytes.Contains(content, first.Data["value"])
	}
	expect(t, h.Plugin("inspect"), fine, "Not encrypted: all 30 secrets are in plain text")

	a := newAdmin(t, h, "")
	h.Must(os.Remove(a.file))
	expect(t, h.Wait(a.rotate("--dry-run")), fine, "1. Give every API server a file")
	expect(t, h.Plugin("rotate", "--encryption-config", filepath.Join(a.file, "below")), badInput, "nor its folder exists")
	if files, _ := os.ReadDir(filepath.Dir(a.file)); len(files) > 0 {
		t.Fatalf("a dry run left %v", files)
	}
	p := a.byHand()
	h.WaitForLog(p, "Waiting: "+h.Servers[0].Hostname)
	p.Kill()
	if mode, _ := statOf(h, a.file); mode != 0o600 || keyMaterial.MatchString(a.text()) {
		t.Errorf("the first file has mode %s, or a key", mode)
	}
	p = a.rotate()
	a.deploy(p, enable, addKey, writeKey)
	result := expect(t, h.Wait(p), fine, "--encryption-provider-config="+a.file, "mountPath", "now encrypts secrets", "still has secrets in plain text")
	expect(t, h.Plugin("inspect"), fine, "Encrypted: all 30 secrets", "secretbox:key-")

	snapshot := h.SaveSnapshot()
	expect(t, offline(h, "inspect", "--snapshot", snapshot), fine, "secrets: the snapshot also has 30 earlier revisions in plain text", "free pages")
	if !leaks(snapshot) {
		t.Fatal("the snapshot has no plain text to remove")
	}
	expect(t, runAsPrinted(t, h, h.Dir, printedCommands(result.Stdout, "etcdctl")), fine)
	snapshot = h.SaveSnapshot()
	if left := inspected(t, h, fine, "--snapshot", snapshot).Earlier; len(left) > 0 || leaks(snapshot) {
		t.Errorf("plain text is left: %v", left)
	}

	mistyped := newAdmin(t, h, "")
	h.Must(os.Remove(mistyped.file))
	expect(t, h.Wait(mistyped.rotate()), badInput, "does not exist", "has an EncryptionConfiguration already")

	off := &change{next: harness.Encrypt([]string{"secrets"}, harness.Identity()), form: "v1"}
	a.aim(off.next)
	p = a.rotate("-o", "json")
	if harness.KubernetesMinor(t) < firstMinorWithHash { // Nothing shows that the servers have identity for reading.
		a.deploy(p, addKey)
	}
	a.deploy(p, writeKey, removeKey)
	a.ended(p, off, secrets)
	if diff := before.Diff(h.Snapshot(harness.Secrets)); diff != "" {
		t.Error(diff)
	}
}

func TestAResourceJoinsAKMSProviderAfterAnAbort(t *testing.T) {
	t.Parallel()
	original := "# Ours.\n" + kmsplugin.Start(t, "first").EncryptSecrets("vault")
	h := harness.New(t, harness.Options{Encryption: original, NoAudit: true})
	h.SeedSecrets("team", 3, 16)
	a := newAdmin(t, h, original)
	next := &change{next: strings.Replace(original, "[secrets]", "[secrets, configmaps]", 1), form: "vault"}

	for text, want := range map[string]string{
		strings.Replace(original, "[secrets]", "['*.*']", 1):                                        "by way of a file",
		strings.Replace(next.next, "resources", "resoucres", 1):                                     "resoucres",
		strings.Replace(harness.EncryptSecrets("k1"), harness.AESCBC("k1").Secret(), "REDACTED", 1): "placeholder",
	} {
		expect(t, h.Wait(a.rotate("--to", saved(h, text))), badInput, want)
	}
	a.refuses(unknown, []string{"--to", saved(h, strings.Replace(next.next, "configmaps", "configmap", 1))}, "configmap")
	expect(t, h.Wait(a.rotate("--abort")), fine, "No rotation is unfinished")

	// Nothing has been written under the new rule, so the abort ends on the original.
	a.aim(next.next)
	p := a.rotate()
	exit := a.deploying(p, addKey)
	a.restart(h.Servers...)
	exit(1)
	expect(t, h.Wait(p), failed)
	expect(t, h.Plugin("rotate", "--encryption-config", a.file, "--to", saved(h, original)), badInput, "leads to another file")
	a.giveUp()
	p = a.rotate()
	a.deploy(p, abort)
	if expect(t, h.Wait(p), fine, "Aborted"); a.text() != original {
		t.Fatalf("the abort ended on\n%s", a.text())
	}

	a.aim(next.next)
	p = a.rotate("-o", "json")
	a.deploy(p, addKey, writeKey, removeKey)
	a.ended(p, next, 3)
	counted := harness.Decode[inspectcmd.CensusOutput](t, expect(t, h.Plugin("inspect", "configmaps", "-o", "json"), fine))
	h.ExpectStored("/registry/configmaps/", map[string]int{"vault": counted.Objects})
}
