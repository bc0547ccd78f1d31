package rotation

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/svm-controller/svm-controller/test/harness"
)

// standIns take the place of the programs that the script calls. Each host is a folder.
var standIns = map[string]string{
	"ssh": `[ "$1" != -n ] || shift
cd "$HOSTS/${1#root@}" && exec sh -c "$(printf %s "$2" | sed 's|/etc/kubernetes/encryption/||g')"`,
	"systemctl": "cp encryption.yaml loaded",
	"kubectl":   "true",
}

func TestTheDocumentedDeployCommandComparesAndKeepsWhatItReplaces(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	page, err := harness.RepoPath("docs/tasks/keys.md")
	must(err)
	text, err := os.ReadFile(page)
	must(err)
	script := regexp.MustCompile("(?s)```sh\n(#!/bin/sh\n.*?)```").FindSubmatch(text)
	if script == nil {
		t.Fatal("the page has no script")
	}

	dir := t.TempDir()
	write := func(path, text string) {
		path = filepath.Join(dir, path)
		must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)))
	}
	expectFile := func(path, want string) {
		t.Helper()
		if got, err := os.ReadFile(filepath.Join(dir, path)); string(got) != want {
			t.Errorf("%s has %q, want %q: %v", path, got, want, err)
		}
	}
	for name, body := range standIns {
		write("bin/"+name, "#!/bin/sh\n"+body)
	}
	sum := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	deploy := func() (string, error) {
		cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", string(script[1]))
		cmd.Env = append(os.Environ(),
			"PATH="+filepath.Join(dir, "bin")+":"+os.Getenv("PATH"),
			"HOSTS="+dir,
			"SVM_ENCRYPTION_CONFIG="+filepath.Join(dir, "next"),
			"SVM_REPLACEABLE_SHA256="+sum("old")+" "+sum("new"),
		)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}

	write("next", "new")
	write("cp1/encryption.yaml", "old")
	write("cp2/encryption.yaml", "old")
	write("cp3/encryption.yaml", "other")
	if output, err := deploy(); err == nil || !strings.Contains(output, "cp3 has another file") {
		t.Fatalf("got %v: %s", err, output)
	}
	expectFile("cp1/encryption.yaml", "old")
	expectFile("cp3/encryption.yaml", "other")

	must(os.Remove(filepath.Join(dir, "cp3/encryption.yaml"))) // As when encryption is turned on.
	for range 2 {                                              // A second run must not overwrite the copy.
		if output, err := deploy(); err != nil {
			t.Fatalf("got %v: %s", err, output)
		}
	}
	for _, host := range []string{"cp1", "cp2", "cp3"} {
		expectFile(host+"/loaded", "new")
	}
	expectFile("cp1/encryption.yaml.replaced-"+sum("old"), "old")
}
