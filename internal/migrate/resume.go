package migrate

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/svm-controller/svm-controller/internal/safefile"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// maxResumeMiB holds the checkpoints of thousands of resources.
const maxResumeMiB = 64

// resumeFile is what an interrupted run leaves behind.
type resumeFile struct {
	Server      string            `json:"server"`
	Checkpoints []savedCheckpoint `json:"checkpoints"`
	BackupDir   string            `json:"backupDir,omitempty"`
}

type savedCheckpoint struct {
	Scope      svmv1.StorageVersionMigrationSpec `json:"scope"`
	Checkpoint string                            `json:"checkpoint"`
}

// scope is the part of a spec that must be the same for earlier work to count.
func scope(spec svmv1.StorageVersionMigrationSpec) svmv1.StorageVersionMigrationSpec {
	scope := svmv1.StorageVersionMigrationSpec{
		Resource:      spec.Resource,
		Namespaces:    spec.Namespaces,
		DryRun:        spec.DryRun,
		ManagedFields: spec.ManagedFields,
	}
	keys := ptr.Deref(spec.Encryption, svmv1.Encryption{})
	keys.AllowConfigMismatch = false
	if keys != (svmv1.Encryption{}) {
		scope.Encryption = &keys
	}
	return scope
}

func loadResumeFile(path, server string) (saved resumeFile, _ error) {
	data, err := readSmallFile(path, maxResumeMiB)
	if err != nil {
		return saved, fmt.Errorf("%w: leave out --resume to start from the beginning", err)
	}
	if err := json.Unmarshal(data, &saved); err != nil || saved.Server == "" {
		return saved, fmt.Errorf("%s was not written by an interrupted kubectl svm migrate", path)
	}
	if saved.Server != server {
		return saved, fmt.Errorf("%s is from a run against %s, not %s", path, saved.Server, server)
	}
	return saved, nil
}

// giveCheckpoints gives each migration the checkpoint that was saved for it, if any.
func (f resumeFile) giveCheckpoints(migrations Migrations) {
	for i := range migrations {
		for _, entry := range f.Checkpoints {
			if equality.Semantic.DeepEqual(entry.Scope, scope(migrations[i].Spec)) {
				migrations[i].Checkpoint = entry.Checkpoint
			}
		}
	}
}

// saveCheckpoints writes a new file, and returns its path.
func saveCheckpoints(server string, migrations Migrations) (string, error) {
	saved := resumeFile{Server: server}
	for _, m := range migrations {
		if filepath.IsAbs(m.Backup) { // Otherwise it names Secrets.
			saved.BackupDir = m.Backup
		}
		if m.Checkpoint != "" {
			saved.Checkpoints = append(saved.Checkpoints, savedCheckpoint{Scope: scope(m.Spec), Checkpoint: m.Checkpoint})
		}
	}
	data, err := json.Marshal(saved)
	if err != nil {
		return "", err
	}
	return safefile.WriteNew("", "kubectl-svm-*.json", append(data, '\n'))
}

// readSmallFile refuses a large file before it reads any of it, and a device or a pipe, which may never end.
func readSmallFile(path string, maxMiB int64) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > maxMiB<<20:
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxMiB)
	}
	file, err := os.Open(path) //nolint:gosec // The user names the file.
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxMiB<<20))
}
