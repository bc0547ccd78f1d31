package migrate

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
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
		dir, err := proofDir()
		if err == nil {
			err = os.MkdirAll(dir, 0o700)
		}
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, fmt.Sprintf("%.12x.json", sha256.Sum256([]byte(m.WriteKeyProof)))), []byte(m.WriteKeyProof), 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// WriteKeyProofs returns the proofs of runs on this machine, and of submitted migrations. Those that cannot be read are left out.
func WriteKeyProofs(ctx context.Context, client *svmclient.Client, now time.Time) (proofs []string) {
	if dir, err := proofDir(); err == nil {
		files, _ := os.ReadDir(dir)
		for _, file := range files {
			path := filepath.Join(dir, file.Name())
			if info, err := file.Info(); err == nil && now.Sub(info.ModTime()) > proofLifetime {
				_ = os.Remove(path)
			} else if text, err := readSmallFile(path, maxProofMiB); err == nil {
				proofs = append(proofs, string(text))
			}
		}
	}
	if list, err := client.List(ctx, metav1.ListOptions{}); err == nil {
		for _, object := range list.Items {
			proofs = append(proofs, object.Status.WriteKeyProof)
		}
	}
	return proofs
}
