package engine_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestEmbeddingExample(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 3)
	root, err := harness.RepoPath()
	f.Must(err)
	cmd := exec.CommandContext(t.Context(), "go", "run", "./examples/embed", w.Name())
	cmd.Dir, cmd.Env = root, append(os.Environ(), "KUBECONFIG="+f.Kubeconfig)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	f.expectText(string(output), "3 rewritten")
	f.expectForms(w, 0, 3)
	f.expectStoredVersions(w, "v2")
}
