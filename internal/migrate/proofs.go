package migrate

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	"github.com/svm-controller/svm-controller/internal/safefile"
)

// proofLifetime only bounds the folder. A proof stops counting by itself, when a server restarts or reloads its keys.
const proofLifetime = 30 * 24 * time.Hour

const maxProofMiB = 1

func proofDir() (string, error) {
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "kubectl-svm", "write-keys"), err
}

// SaveWriteKeyProofs keeps, in the user's cache, which keys the migrations saw the API servers write. They hold names and hashes only.
func SaveWriteKeyProofs(migrations Migrations) error {
	for _, m := range migrations {
		if m.WriteKeyProof == "" {
			continue
		}
		if err := saveProof([]byte(m.WriteKeyProof)); err != nil {
			return err
		}
	}
	return nil
}

func saveProof(proof []byte) error {
	dir, err := proofDir()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	name := fmt.Sprintf("%.12x.json", sha256.Sum256(proof))
	return safefile.Write(filepath.Join(dir, name), proof, safefile.Options{})
}

// LoadWriteKeyProofs returns the proofs of runs on this machine, and of submitted migrations. Those that cannot be read are left out.
func LoadWriteKeyProofs(ctx context.Context, clients *cluster.Clients) []string {
	proofs := cachedProofs(clients.Clock.Now())
	submitted, _ := svmclient.List(ctx, clients)
	for _, object := range submitted {
		proofs = append(proofs, object.Status.WriteKeyProof)
	}
	return proofs
}

// cachedProofs reads the user's cache, and removes the files that have expired.
func cachedProofs(now time.Time) []string {
	dir, err := proofDir()
	if err != nil {
		return nil
	}
	var proofs []string
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		info, err := file.Info()
		if err == nil && now.Sub(info.ModTime()) > proofLifetime {
			_ = os.Remove(path)
			continue
		}
		if text, err := readSmallFile(path, maxProofMiB); err == nil {
			proofs = append(proofs, string(text))
		}
	}
	return proofs
}
