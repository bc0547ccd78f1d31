// Package golden compares the plugin's output with the files in a test's testdata.
package golden

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "Write the golden files instead of comparing with them.")

// Expect fails unless got is the text of testdata/NAME.golden, and has nothing that a terminal would obey.
func Expect(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name+".golden")
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s differs (go test -update rewrites it):\n%s", path, diff)
	}
	if strings.ContainsAny(got, "\x1b\a\u009b\u202e") {
		t.Errorf("%s has a control character", path)
	}
}
