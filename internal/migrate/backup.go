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
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// podTokenFile is what a client authenticates with when it runs in a Pod and has no kubeconfig.
const podTokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"

// chooseBackup returns the place for a run's originals.
func chooseBackup(clients *cluster.Clients, o Options) (migrator.Backup, error) {
	if o.BackupNamespace != "" {
		core, err := corev1client.NewForConfig(clients.Config)
		return &backup.Secrets{Client: core, Namespace: o.BackupNamespace, ID: newBackupName(o.Engine.Clock.Now()), Clock: o.Engine.Clock}, err
	}
	if o.BackupDir == "" && clients.Config.BearerTokenFile == podTokenFile {
		return noBackup{errors.New("files would go with this Pod: give --backup-namespace, or a --backup-dir on a persistent volume")}, nil
	}
	return NewBackup(o.BackupDir, o.Engine.Clock.Now()), nil
}

// NewBackup saves to dir or, if that is empty, to a new folder under the user's state folder.
// The engine puts no copy of an encrypted object there, also when a later step names that folder.
func NewBackup(dir string, now time.Time) migrator.Backup {
	root, rootErr := defaultRoot()
	if dir == "" {
		if rootErr != nil {
			return noBackup{fmt.Errorf("%w: give --backup-dir", rootErr)}
		}
		dir = filepath.Join(root, newBackupName(now))
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return noBackup{fmt.Errorf("%w: give --backup-dir", err)}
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
