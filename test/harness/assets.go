package harness

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

func condaCreate(ctx context.Context, dir string, packages ...string) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	var failures []error
	for _, client := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(client); err != nil {
			continue
		}
		args := append([]string{"create", "-q", "-y", "-p", dir, "--override-channels", "-c", "conda-forge"}, packages...)
		_, err := output(ctx, "", client, args...)
		if err == nil {
			return nil
		}
		failures = append(failures, err, os.RemoveAll(dir))
	}
	return cmp.Or(errors.Join(failures...), errors.New("none of micromamba, mamba and conda is on PATH"))
}

// FindTool returns a program from PATH, or else from a conda-forge package such as
// "kubernetes-helm=4.2.0", which it keeps in the cache.
func FindTool(ctx context.Context, name, condaPackage string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	return CondaTool(ctx, name, condaPackage)
}

// CondaTool is FindTool for when the version matters, and so does not look on PATH.
func CondaTool(ctx context.Context, name, condaPackage string) (string, error) {
	dir, err := cached(ctx, strings.ReplaceAll(condaPackage, "=", "-"), func(dir string) error {
		return condaCreate(ctx, dir, condaPackage)
	})
	if err != nil {
		return "", fmt.Errorf("cannot get %s. Install micromamba, mamba or conda:\n%w", name, err)
	}
	return filepath.Join(dir, "bin", name), nil
}

// etcdBinary prefers the etcd beside the other servers, and otherwise builds it from its Go module.
func etcdBinary(ctx context.Context) (string, error) {
	if path, err := KubernetesBinary(ctx, "etcd"); err == nil {
		return path, nil
	}
	return buildPinned(ctx, "etcd", "tools/go.mod", "go.etcd.io/etcd/server/v3")
}

func etcdutlBinary(ctx context.Context) (string, error) {
	return buildPinned(ctx, "etcdutl", "tools/go.mod", "go.etcd.io/etcd/etcdutl/v3")
}

// buildPinned builds a program once for each state of the module file under hack/ that pins it.
func buildPinned(ctx context.Context, name, modfile, pkg string) (string, error) {
	modfile, err := RepoPath("hack", modfile)
	if err != nil {
		return "", err
	}
	pins, err := os.ReadFile(modfile)
	if err != nil {
		return "", err
	}
	dir, err := cached(ctx, fmt.Sprintf("%s-%.6x", name, sha256.Sum256(pins)), func(dir string) error {
		announce("Building %s from source, once, into %s.", name, dir)
		_, err := output(ctx, filepath.Dir(modfile), "go", "build", "-modfile", modfile, "-o", filepath.Join(dir, name), pkg)
		return err
	})
	return filepath.Join(dir, name), err
}

// cached returns a folder of the user's cache, which fill creates unless an earlier call completed it.
func cached(ctx context.Context, name string, fill func(dir string) error) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "svm-controller", name)
	complete := filepath.Join(dir, ".complete")
	return dir, locked(ctx, dir+".lock", func() error {
		if exists(complete) {
			return nil
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := fill(dir); err != nil {
			return err
		}
		return os.WriteFile(complete, nil, 0o600)
	})
}

// locked keeps test packages, which are separate processes, from filling one folder at once.
func locked(ctx context.Context, path string, do func() error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	lock := flock.New(path)
	if _, err := lock.TryLockContext(ctx, pollInterval); err != nil {
		return fmt.Errorf("locking %s: %w", path, err)
	}
	return errors.Join(do(), lock.Unlock())
}

// RepoPath returns the absolute path of a file in the repository that holds the working directory.
func RepoPath(elem ...string) (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for !exists(filepath.Join(dir, "hack", "tools", "go.mod")) {
		if dir == filepath.Dir(dir) {
			return "", errors.New("the working directory is not inside the svm-controller repository")
		}
		dir = filepath.Dir(dir)
	}
	return filepath.Join(append([]string{dir}, elem...)...), nil
}

// ModuleDir downloads a Go module, given as path@version, for the files in it.
func ModuleDir(ctx context.Context, module string) (string, error) {
	printed, err := output(ctx, os.TempDir(), "go", "mod", "download", "-json", module) // Outside any module, so that no go.sum changes.
	if err != nil {
		return "", err
	}
	var downloaded struct{ Dir string }
	err = json.Unmarshal([]byte(printed), &downloaded)
	return downloaded.Dir, err
}

func output(ctx context.Context, dir, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = dir, &stderr, time.Second
	stdout, err := cmd.Output()
	if err != nil {
		return string(stdout), fmt.Errorf("%s %s: %w%s", filepath.Base(program), strings.Join(args, " "), err,
			strings.TrimRight("\n"+stderr.String(), "\n"))
	}
	return string(stdout), nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
