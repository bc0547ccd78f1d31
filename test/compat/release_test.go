// Package compat_test fails when something that was released goes away. Adding is always allowed.
//
// A release wrote all of testdata, so none of it is edited by hand. `make record-release` runs these
// tests on a release's own source and binaries, and records what they offer and write.
package compat_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/test/harness"
)

var record = flag.String("record", "", "Test and record the release in this `folder`, which is named after it and has its source, and its binaries in bin/.")

// The harness itself waits until a new storage version is really written.
const noSettling = "--settle-period=0s"

func must[V any](value V, err error) func(*testing.T) V {
	return func(t *testing.T) V {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// product is the source and the binaries under test.
type product struct{ source, controller, plugin string }

func underTest(t *testing.T) product {
	t.Helper()
	if dir := *record; dir != "" {
		return product{dir, filepath.Join(dir, "bin", "svm-controller"), filepath.Join(dir, "bin", "kubectl-svm")}
	}
	return product{must(harness.RepoPath())(t), must(harness.ControllerBinary())(t), must(harness.PluginBinary())(t)}
}

// cluster runs the binaries under test.
type cluster struct {
	*harness.T
	product
	t *testing.T
}

func newCluster(t *testing.T, options harness.Options) cluster {
	t.Helper()
	c := cluster{product: underTest(t), T: harness.New(t, options), t: t}
	c.Install()
	return c
}

func (c cluster) in(subtest *testing.T) cluster { return cluster{c.For(subtest), c.product, subtest} }

func (c cluster) startController(flags ...string) *harness.Process {
	own := []string{"--kubeconfig=" + c.WriteKubeconfig(c.ControllerConfig()), "--bind-address=127.0.0.1", "--secure-port=0", "--leader-elect=false", noSettling}
	return c.Adopt(c.StartProcess("svm-controller", exec.Command(c.controller, append(own, flags...)...)))
}

// startPlugin has the plugin keep its files in the cluster's folder.
func (c cluster) startPlugin(config *rest.Config, args ...string) *harness.Process {
	cmd := exec.Command(c.plugin, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.WriteKubeconfig(config), "KUBECACHEDIR="+c.t.TempDir(), "TMPDIR="+c.Dir)
	return c.Adopt(c.StartProcess("kubectl-svm", cmd))
}

func (c cluster) expectExit(process *harness.Process, code int) harness.Result {
	c.t.Helper()
	result := c.Wait(process)
	if result.ExitCode != code {
		c.t.Fatalf("want exit code %d, got %s", code, result)
	}
	return result
}

// released returns the lines of a list in testdata. With -record, the offered ones replace it first.
func released(t *testing.T, list string, offered []string) []string {
	t.Helper()
	path := filepath.Join("testdata", list)
	if *record != "" {
		writeFile(t, path, strings.Join(slices.Compact(slices.Sorted(slices.Values(offered))), "\n"))
	}
	return strings.Split(strings.TrimSpace(string(must(os.ReadFile(path))(t))), "\n")
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(strings.TrimSpace(text)+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

// without returns the lines that are not among the others.
func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

func expectKept(t *testing.T, released, offered []string) {
	t.Helper()
	for _, line := range without(released, offered) {
		t.Errorf("released, and now gone or changed: %s", line)
	}
}
