package migrate

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// These are on users' disks. They must never be edited.
const (
	storedResumeFile = `{"server":"cluster-a","checkpoints":[{"scope":{"resource":{"group":"example.com","resource":"widgets"},` +
		`"namespaces":["a"],"managedFields":"Keep","encryption":{"keyName":"k2"}},"checkpoint":"saved"}],"backupDir":"/originals"}` + "\n"

	storedProofName = "845b13b58bd19a312ea6c66d.json"
	storedProof     = `{"format":1,"resource":"secrets","servers":{"v":"S6u1pOWzb84=","k":{"provider":"aescbc","name":"k2"},` +
		`"c":["249305f22bbe"],"e":{"1767322800":"0/0"},"a":true}}`
)

func TestAStoredResumeFileOpensAndIsWrittenTheSame(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	path := filepath.Join(t.TempDir(), "resume.json")
	if err := os.WriteFile(path, []byte(storedResumeFile), 0o600); err != nil {
		t.Fatal(err)
	}
	saved, err := loadResumeFile(path, "cluster-a")
	if err != nil {
		t.Fatal(err)
	}
	keys := selection.Keys{Encryption: svmv1.Encryption{KeyName: "k2", AllowConfigMismatch: true}}
	migrations := Plan(widgets(true, true), keys, spec{Namespaces: []string{"a"}, ManagedFields: "Keep", MaxQPS: 5})
	saved.giveCheckpoints(migrations)
	if migrations[0].Checkpoint != "saved" {
		t.Errorf("the checkpoint is %q", migrations[0].Checkpoint)
	}

	migrations[0].Backup = saved.BackupDir
	path, err = saveCheckpoints("cluster-a", migrations)
	if err != nil {
		t.Fatal(err)
	}
	if written, err := os.ReadFile(path); err != nil || string(written) != storedResumeFile {
		t.Errorf("it is written as %s: %v", written, err)
	}
}

func TestACachedProofKeepsItsNameOpensAndExpires(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	migrations := make(Migrations, 2) // The second has no proof.
	migrations[0].WriteKeyProof = storedProof
	if err := SaveWriteKeyProofs(migrations); err != nil {
		t.Fatal(err)
	}
	cache, _ := os.UserCacheDir()
	path := filepath.Join(cache, "kubectl-svm", "write-keys", storedProofName)
	if written, err := os.ReadFile(path); err != nil || string(written) != storedProof {
		t.Errorf("it is written as %s: %v", written, err)
	}

	cached := cachedProofs(time.Now())
	if !slices.Equal(cached, []string{storedProof}) {
		t.Errorf("the cache has %q", cached)
	}
	proofs := assurance.ParseWriteKeyProofs(cached)
	if len(proofs) != 1 || proofs[0].Resource != "secrets" || proofs[0].Servers.Key.String() != "aescbc:k2" {
		t.Errorf("it opens as %+v", proofs)
	}

	expired := cachedProofs(time.Now().Add(proofLifetime + time.Hour))
	if _, err := os.Stat(path); len(expired) > 0 || err == nil {
		t.Errorf("after its lifetime, the cache gives %q and the file %v", expired, err)
	}
}
