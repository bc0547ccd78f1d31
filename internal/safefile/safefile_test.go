package safefile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectOnlyFile(t *testing.T, path, text string, mode fs.FileMode) {
	t.Helper()
	got, err := os.ReadFile(path)
	must(t, err)
	info, err := os.Stat(path)
	must(t, err)
	entries, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	if string(got) != text || info.Mode() != mode || len(entries) != 1 {
		t.Errorf("got %q with mode %v among %v, want %q alone with mode %v", got, info.Mode(), entries, text, mode)
	}
}

func TestWriteIsPrivateUnlessItIsLikeAnotherFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	must(t, Write(path, []byte("first"), Options{}))
	expectOnlyFile(t, path, "first", 0o600)

	must(t, os.Chmod(path, 0o640))
	like, err := os.Stat(path)
	must(t, err)
	must(t, Write(path, []byte("second"), Options{Like: like}))
	expectOnlyFile(t, path, "second", 0o640)
}

func TestWriteClearsWhatAKillLeft(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	staging := filepath.Join(dir, ".file.new")
	must(t, os.WriteFile(staging, []byte("half of an earlier write"), 0o644))
	must(t, Write(path, []byte("whole"), Options{Staging: staging}))
	expectOnlyFile(t, path, "whole", 0o600)
}

func TestAFailedWriteLeavesNoCopy(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "folder")
	must(t, os.Mkdir(path, 0o700))
	if Write(path, []byte("secret"), Options{}) == nil {
		t.Error("a folder was replaced")
	}
	entries, err := os.ReadDir(dir)
	must(t, err)
	if len(entries) != 1 {
		t.Errorf("it left %v", entries)
	}
}

func TestWriteNew(t *testing.T) {
	path, err := WriteNew(t.TempDir(), "saved-*.json", []byte("{}"))
	must(t, err)
	expectOnlyFile(t, path, "{}", 0o600)
}

func TestALockHasOneHolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	first, err := TryLock(path)
	must(t, err)
	if _, err := TryLock(path); !errors.Is(err, ErrLocked) {
		t.Errorf("while it is held: %v", err)
	}
	must(t, first.Close())
	second, err := TryLock(path)
	must(t, err)
	must(t, second.Close())
}
