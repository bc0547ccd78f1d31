package migrator

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Operators embed the engine or crdmigrator, and take on every module that it links.
func TestTheEngineIsLight(t *testing.T) {
	const mostModules = 70
	heavy := []string{"go.etcd.io/", "google.golang.org/grpc", "github.com/google/cel-go", "cel.dev/", "sigs.k8s.io/controller-runtime"}

	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", ".", "../crdmigrator")
	var complaints strings.Builder
	list.Stderr = &complaints
	output, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &complaints)
	}
	modules := sets.List(sets.New(strings.Fields(string(output))...))
	if !slices.Contains(modules, "k8s.io/client-go") {
		t.Fatalf("go list does not show the engine's modules: %v", modules)
	}
	t.Logf("the engine links %d modules", len(modules))
	if len(modules) > mostModules {
		t.Errorf("that is more than %d: %v", mostModules, modules)
	}
	for _, module := range modules {
		if slices.ContainsFunc(heavy, func(prefix string) bool { return strings.HasPrefix(module, prefix) }) {
			t.Errorf("the engine links %s", module)
		}
	}
}
