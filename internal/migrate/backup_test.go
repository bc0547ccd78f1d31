package migrate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

func TestTheDefaultFolderIsKnownByItsPlace(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	named := NewBackup("", time.Now()).Location()
	for dir, want := range map[string]bool{"": true, named: true, t.TempDir(): false} {
		if _, got := NewBackup(dir, time.Now()).(backup.DefaultDir); got != want {
			t.Errorf("%q is the default folder: %t", dir, got)
		}
	}
}

func TestAPodHasNoDefaultFolder(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	inPod := &cluster.Clients{Config: &rest.Config{BearerTokenFile: podTokenFile}, Clock: clock.RealClock{}}
	err := chooseBackup(inPod, Options{}).Save(t.Context(), migrator.Original{})
	if err == nil || !strings.Contains(err.Error(), "--backup-namespace") {
		t.Errorf("error %v", err)
	}
}

func TestAResumeFileIsSmallAndRegular(t *testing.T) {
	dir := t.TempDir()
	sparse := filepath.Join(dir, "sparse")
	if err := os.WriteFile(sparse, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(sparse, 20<<30); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{sparse: "larger than 64 MiB", dir: "not a regular file"} {
		if _, err := loadResumeFile(path, "server"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", path, err)
		}
	}
}
