package migrate

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"k8s.io/apimachinery/pkg/api/equality"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// resumeFile is what an interrupted run leaves behind.
type resumeFile struct {
	Server      string            `json:"server"`
	Checkpoints []savedCheckpoint `json:"checkpoints"`
}

type savedCheckpoint struct {
	Scope      svmv1.StorageVersionMigrationSpec `json:"scope"`
	Checkpoint string                            `json:"checkpoint"`
}

// scope is the part of a spec that must be the same for earlier work to count.
func scope(spec svmv1.StorageVersionMigrationSpec) svmv1.StorageVersionMigrationSpec {
	if spec.Encryption != nil {
		keys := *spec.Encryption
		keys.AllowConfigMismatch = false
		if spec.Encryption = &keys; keys == (svmv1.Encryption{}) {
			spec.Encryption = nil
		}
	}
	return svmv1.StorageVersionMigrationSpec{
		Resource: spec.Resource, Namespaces: spec.Namespaces, DryRun: spec.DryRun, ManagedFields: spec.ManagedFields, Encryption: spec.Encryption,
	}
}

// loadCheckpoints gives each migration the checkpoint that was saved for it, if any.
func loadCheckpoints(path, server string, migrations Migrations) error {
	data, err := os.ReadFile(path) //nolint:gosec // The user names the file.
	if err != nil {
		return fmt.Errorf("%w: leave out --resume to start from the beginning", err)
	}
	var saved resumeFile
	if err := json.Unmarshal(data, &saved); err != nil || saved.Server == "" {
		return fmt.Errorf("%s was not written by an interrupted kubectl svm migrate", path)
	}
	if saved.Server != server {
		return fmt.Errorf("%s is from a run against %s, not %s", path, saved.Server, server)
	}
	for i := range migrations {
		for _, entry := range saved.Checkpoints {
			if equality.Semantic.DeepEqual(entry.Scope, scope(migrations[i].Spec)) {
				migrations[i].Checkpoint = entry.Checkpoint
			}
		}
	}
	return nil
}

// saveCheckpoints writes a new file, and returns its path.
func saveCheckpoints(server string, migrations Migrations) (string, error) {
	saved := resumeFile{Server: server}
	for _, m := range migrations {
		if m.Checkpoint != "" {
			saved.Checkpoints = append(saved.Checkpoints, savedCheckpoint{Scope: scope(m.Spec), Checkpoint: m.Checkpoint})
		}
	}
	file, err := os.CreateTemp("", "kubectl-svm-*.json")
	if err != nil {
		return "", err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(saved), file.Close()); err != nil {
		return "", err
	}
	return file.Name(), nil
}
