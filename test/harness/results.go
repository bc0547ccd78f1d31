package harness

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// Expect ends the test unless a program exited with code, and printed each of the texts.
func Expect(tb testing.TB, result Result, code int, texts ...string) Result {
	tb.Helper()
	if result.ExitCode != code {
		tb.Fatalf("want exit code %d, got %s", code, result)
	}
	for _, text := range texts {
		if !strings.Contains(result.Stdout+result.Stderr, text) {
			tb.Fatalf("want %q in %s", text, result)
		}
	}
	return result
}

// Decode reads a program's JSON or YAML.
func Decode[Output any](tb testing.TB, result Result) (output Output) {
	tb.Helper()
	if err := yaml.Unmarshal([]byte(result.Stdout), &output); err != nil {
		tb.Fatalf("%v in %s", err, result)
	}
	return output
}
