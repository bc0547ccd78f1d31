package engine_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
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

// The page leaves out what surrounds its calls. With that put back, they have to compile and work.
func TestTheGoExampleInTheDocs(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 3)
	calls := harness.CodeBlocks(t, "docs/develop/architecture.md", "go")[0]
	calls = strings.Replace(calls, `"example.com"`, strconv.Quote(w.Group), 1)
	program := filepath.Join(t.TempDir(), "main.go")
	f.Must(os.WriteFile(program, fmt.Appendf(nil, aroundTheCalls, f.Kubeconfig, calls), 0o600))

	root, err := harness.RepoPath()
	f.Must(err)
	cmd := exec.CommandContext(t.Context(), "go", "run", program)
	cmd.Dir = root
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	f.expectText(string(output), "3 rewritten")
	f.expectForms(w, 0, 3)
}

const aroundTheCalls = `package main

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/svm-controller/svm-controller/pkg/migrator"
)

func main() {
	ctx := context.Background()
	restConfig, err := clientcmd.BuildConfigFromFlags("", %q)
	if err != nil {
		panic(err)
	}
	%s
	fmt.Println(status.Message, err)
}
`
