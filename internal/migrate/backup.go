package migrate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// podTokenFile is what a client authenticates with when it runs in a Pod and has no kubeconfig.
const podTokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"

// RunsInPod reports whether this process is a Pod's, whose files go with it.
func RunsInPod(config *rest.Config) bool { return config.BearerTokenFile == podTokenFile }

// chooseBackup returns the place for a run's originals.
func chooseBackup(clients *cluster.Clients, o Options) migrator.Backup {
	now := clients.Clock.Now()
	if o.BackupNamespace != "" {
		return &backup.Secrets{Client: clients.Core, Namespace: o.BackupNamespace, ID: newBackupName(now), Clock: clients.Clock}
	}
	if o.BackupDir == "" && RunsInPod(clients.Config) {
		return noBackup{err: errors.New("files would go with this Pod: give --backup-namespace, or a --backup-dir on a persistent volume")}
	}
	return NewBackup(o.BackupDir, now)
}

// NewBackup saves to dir or, if that is empty, to a new folder under the user's state folder.
// The engine saves no encrypted object under the state folder, even when dir names a folder there, as in a resumed run.
func NewBackup(dir string, now time.Time) migrator.Backup {
	root, rootErr := defaultRoot()
	if dir == "" {
		if rootErr != nil {
			return noBackup{err: fmt.Errorf("%w: give --backup-dir", rootErr)}
		}
		dir = filepath.Join(root, newBackupName(now))
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return noBackup{err: fmt.Errorf("%w: give --backup-dir", err)}
	}
	if rootErr == nil && strings.HasPrefix(dir, root+string(filepath.Separator)) {
		return backup.DefaultDir{Dir: backup.Dir(dir)}
	}
	return migrator.BackupDir(dir)
}

func newBackupName(now time.Time) string {
	return now.UTC().Format("20060102-150405-") + rand.String(5)
}

func defaultRoot() (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if state == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		state = filepath.Join(home, ".local", "state")
	}
	return filepath.Abs(filepath.Join(state, "kubectl-svm", "backups"))
}

// noBackup fails only the objects that need one.
type noBackup struct{ err error }

func (b noBackup) Save(context.Context, migrator.Original) error { return b.err }

func (noBackup) Location() string { return "" }
