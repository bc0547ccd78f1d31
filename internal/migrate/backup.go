package migrate

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// NewBackup saves to dir or, if that is empty, to a new folder under the user's state folder.
func NewBackup(dir string, now time.Time) migrator.Backup {
	var err error
	if dir == "" {
		dir, err = stateDir()
		dir = filepath.Join(dir, "kubectl-svm", "backups", now.UTC().Format("20060102-150405-")+rand.String(5))
	}
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return noBackup{fmt.Errorf("%w: give --backup-dir", err)}
	}
	return migrator.BackupDir(dir)
}

func stateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state"), err
}

// noBackup fails only the objects that need one.
type noBackup struct{ err error }

func (b noBackup) Save(context.Context, migrator.Original) error { return b.err }

func (noBackup) Location() string { return "" }
