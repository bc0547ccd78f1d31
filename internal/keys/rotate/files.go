package rotate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
)

// maxStateBytes has room for four files of 1 MiB in base64.
const maxStateBytes = 8 << 20

// files are the EncryptionConfiguration, and what a rotation keeps beside it.
type files struct {
	// path has no links in it, so that a link stays one, and every name of the file leads to one lock.
	path string
	lock *flock.Flock
}

func openFiles(name string, lock bool) (_ *files, err error) {
	f := &files{}
	if f.path, err = filepath.EvalSymlinks(name); err == nil {
		f.path, err = filepath.Abs(f.path)
	}
	if err != nil {
		return nil, selection.InputError{Err: err}
	}
	if info, err := os.Stat(f.path); err != nil || !info.Mode().IsRegular() {
		return nil, selection.InputError{Err: fmt.Errorf("%s is not a file that can be rewritten", name)}
	}
	if f.lock = flock.New(f.hidden("lock")); !lock {
		return f, nil
	}
	locked, err := f.lock.TryLock()
	if err != nil {
		return nil, selection.InputError{Err: fmt.Errorf("a rotation writes to the file's folder: %w", err)}
	} else if !locked {
		return nil, blockedf("another kubectl svm rotate is at work on %s", f.path)
	}
	return f, nil
}

// close leaves the empty lock file, since another run may have opened it.
func (f *files) close() { _ = f.lock.Close() }

func (f *files) hidden(suffix string) string {
	return filepath.Join(filepath.Dir(f.path), "."+filepath.Base(f.path)+"."+suffix)
}

func (f *files) statePath() string { return f.path + ".rotation" }

func (f *files) archivePath(id string) string {
	extension := filepath.Ext(f.path)
	return strings.TrimSuffix(f.path, extension) + ".retired-" + id + extension
}

func (f *files) read() ([]byte, error) {
	file, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return keyfile.ReadText(file)
}

// replace gives the file the text of one of a rotation's stages, unless someone else has written to it.
func (f *files) replace(s *state, stage fileIndex) error {
	text, err := f.read()
	switch {
	case err != nil || bytes.Equal(text, s.Files[stage]):
		return err
	case s.indexOf(text) == foreignFile:
		return f.edited()
	}
	like, err := os.Stat(f.path)
	if err != nil {
		return err
	}
	return f.write(f.path, s.Files[stage], like)
}

func (f *files) edited() error {
	return blockedf("%s was edited during the rotation. Undo that to carry on", f.path)
}

// archive keeps the file that has both the old keys and the new, and so reads whatever is stored or backed up before
// or during the rotation. It is there from the first deploy, so that no key depends on a file that others may replace.
func (f *files) archive(s *state) error {
	return f.update(f.archivePath(s.ID), s.Files[writingFile])
}

func (f *files) loadState() (*state, error) {
	info, err := os.Stat(f.statePath())
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxStateBytes {
		return nil, fmt.Errorf("it is not a file of at most %d MiB, so no rotation wrote it", maxStateBytes>>20)
	}
	text, err := os.ReadFile(f.statePath())
	if err != nil {
		return nil, err
	}
	return decodeState(text)
}

func (f *files) saveState(s *state) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return f.update(f.statePath(), text)
}

// update writes one of the rotation's own files, unless it has that text already.
func (f *files) update(path string, text []byte) error {
	present, err := os.ReadFile(path)
	if err == nil && bytes.Equal(present, text) {
		return nil
	}
	return f.write(path, text, nil)
}

func (f *files) removeState() error {
	_ = os.Remove(f.hidden("deploy")) // It is there only after a deploy command.
	return os.Remove(f.statePath())
}

// write is atomic, and lasts through a loss of power. The file gets the mode and owner of like, or else 0600.
func (f *files) write(path string, text []byte, like fs.FileInfo) error {
	staged := f.hidden("new")
	_ = os.Remove(staged) // A kill may have left it.
	file, err := os.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return migrate.RefusedError{Err: err}
	}
	if _, err = file.Write(text); err == nil && like != nil {
		err = errors.Join(copyOwner(file, like), file.Chmod(like.Mode()))
	}
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(staged, path)
	}
	if err == nil {
		err = syncDir(filepath.Dir(path))
	}
	if err != nil {
		_ = os.Remove(staged)
		return blockedf("writing %s: %w", path, err)
	}
	return nil
}
