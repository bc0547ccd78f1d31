package mirror_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

// builtinVersion is a version of the built-in API, and the flags with which kube-apiserver prefers it.
type builtinVersion struct {
	name  string
	flags []string
}

// builtinVersions returns the flags of a server without the API, and each version that it can serve, oldest first.
func builtinVersions(t *testing.T) (without []string, versions []builtinVersion) {
	optIn := func(version string, flags ...string) builtinVersion {
		return builtinVersion{version, append(flags, "--feature-gates=StorageVersionMigrator=true", "--runtime-config="+builtinGroup+"/"+version+"=true")}
	}
	switch minor := harness.KubernetesMinor(t); {
	case minor <= 34:
		return nil, []builtinVersion{optIn("v1alpha1")}
	case minor <= 36:
		return nil, []builtinVersion{optIn("v1beta1")}
	default:
		const earlier = "--emulated-version=1.36"
		return []string{earlier}, []builtinVersion{optIn("v1beta1", earlier), {name: "v1"}}
	}
}

// The API appears, and one version replaces another, under a running controller, as in control-plane upgrades.
func TestMainPathBuiltinAPI(t *testing.T) {
	t.Parallel()
	without, versions := builtinVersions(t)
	keys := []string{"k0"}
	h := harness.New(t, harness.Options{Encryption: harness.EncryptSecrets(keys...), APIServerFlags: without})
	h.Install()
	h.SeedSecrets("team", 10, 16)
	example := readExample(t, h)
	controller := startController(h, example.controllers)
	h.WaitForLog(controller, "Waiting for the API")

	for _, version := range versions {
		keys = append([]string{fmt.Sprint("k", len(keys))}, keys...)
		h.Servers[0].Flags = version.flags
		h.RotateKeys(harness.EncryptSecrets(keys...))
		u := newUser(t, h.Cluster, gvr(builtinGroup, version.name))

		output := example.run(u)
		status := u.await(exampleRequest, "Succeeded", metav1.ConditionTrue, "10 objects: 10 rewritten,")
		h.ExpectStored(harness.SecretsPrefix, map[string]int{keys[0]: 10})
		request, err := u.requests.Get(t.Context(), exampleRequest, metav1.GetOptions{})
		h.Must(err)
		migration := u.awaitMigrations(request, 1)[0]
		if status.ResourceVersion != migration.Status.ResourceVersion {
			t.Errorf("status.resourceVersion is %q, want the watermark %q", status.ResourceVersion, migration.Status.ResourceVersion)
		}
		if !strings.Contains(output, migration.Name) {
			t.Errorf("the example does not list %s:\n%s", migration.Name, output)
		}
		testBehaviour(t, h.Cluster, u.api)
		h.Must(u.requests.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	}

	h.Must(controller.Stop())
	h.WaitForLog(startController(h, "*"), "--controllers=*,builtin-api-controller")
}

const exampleRequest = "rotate-secrets"

// example is the first one of docs/tasks/switching.md.
type example struct {
	// controllers is what it starts svm-controller with, and script is the rest of it.
	controllers, script string
}

func readExample(t *testing.T, h *harness.T) example {
	t.Helper()
	path, err := harness.RepoPath("docs/tasks/switching.md")
	h.Must(err)
	page, err := os.ReadFile(path)
	h.Must(err)
	parts := regexp.MustCompile("(?s)```sh\nsvm-controller [^\n]*--controllers='([^']*)' &\n(.*?)```").FindStringSubmatch(string(page))
	if parts == nil {
		t.Fatalf("%s has no example that starts svm-controller", path)
	}
	return example{controllers: parts[1], script: parts[2]}
}

// run makes the edits that the page names for earlier versions, and returns what the commands print.
func (e example) run(u user) string {
	u.t.Helper()
	script := strings.Replace(e.script, builtinGroup+"/v1\n", u.api.GroupVersion().String()+"\n", 1)
	if u.api.Version == "v1alpha1" {
		script = strings.Replace(script, "resource: secrets", "version: v1, resource: secrets", 1)
	}
	kubectl, err := harness.KubernetesBinary(u.t.Context(), "kubectl")
	u.Must(err)
	cmd := exec.Command("sh", "-ec", script)
	cmd.Env = []string{"PATH=" + filepath.Dir(kubectl) + ":" + os.Getenv("PATH"), "KUBECONFIG=" + u.Kubeconfig, "HOME=" + u.t.TempDir()}
	shell := u.Adopt(u.StartProcess("example", cmd))
	// kubectl wait would sit out its timeout beside a request that has failed.
	u.EventuallyWhile(shell, func(ctx context.Context) error {
		_, err := u.requests.Get(ctx, exampleRequest, metav1.GetOptions{})
		return err
	})
	u.await(exampleRequest, "Succeeded", metav1.ConditionTrue, "")
	result := u.Wait(shell)
	if result.ExitCode != 0 {
		u.t.Fatalf("the example ended with %s", result)
	}
	return result.Stdout
}
