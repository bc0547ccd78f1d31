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

	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
	"github.com/svm-controller/svm-controller/internal/safefile"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// maxStateBytes has room for four files of 1 MiB in base64.
const maxStateBytes = 8 << 20

// files are the EncryptionConfiguration, and what a rotation keeps beside it.
type files struct {
	// path has no links in it, so that a link stays one, and every name of the file leads to one lock.
	path string
	// lock is nil in a dry run.
	lock *os.File
}

func openFiles(name string, lock bool) (*files, error) {
	path, err := resolve(name)
	if err != nil {
		return nil, verdict.InputError{Err: err}
	}
	f := &files{path: path}
	if !lock {
		return f, nil
	}
	f.lock, err = safefile.TryLock(f.hidden("lock"))
	switch {
	case errors.Is(err, safefile.ErrLocked):
		return nil, blockedf("another kubectl svm rotate is at work on %s", f.path)
	case err != nil:
		return nil, verdict.InputError{Err: fmt.Errorf("a rotation writes to the file's folder: %w", err)}
	}
	return f, nil
}

// resolve returns the absolute path, with no links in it, of a regular file or of one that is yet to be written.
func resolve(name string) (string, error) {
	if _, err := os.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		folder, err := filepath.EvalSymlinks(filepath.Dir(name))
		if err != nil {
			return "", fmt.Errorf("neither %s nor its folder exists: %w", name, err)
		}
		return filepath.Abs(filepath.Join(folder, filepath.Base(name)))
	}
	target, err := filepath.EvalSymlinks(name)
	if err != nil {
		return "", err
	}
	path, err := filepath.Abs(target)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a file that can be rewritten", name)
	}
	return path, nil
}

// close leaves the empty lock file, since another run may have opened it.
func (f *files) close() {
	if f.lock != nil {
		_ = f.lock.Close()
	}
}

func (f *files) hidden(suffix string) string {
	return filepath.Join(filepath.Dir(f.path), "."+filepath.Base(f.path)+"."+suffix)
}

// deployLockPath is locked for as long as a deploy command runs.
func (f *files) deployLockPath() string { return f.hidden("deploy") }

func (f *files) statePath() string { return f.path + ".rotation" }

// beside names another EncryptionConfiguration in the same folder.
func (f *files) beside(label string) string {
	extension := filepath.Ext(f.path)
	return strings.TrimSuffix(f.path, extension) + "." + label + extension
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
	_ = os.Remove(f.deployLockPath()) // It is there only after a deploy command.
	return os.Remove(f.statePath())
}

// write gives the file the mode and owner of like, or else 0600. It always stages under the same
// name, so that a kill leaves no more than one stray copy of the keys, and that only until the next write.
func (f *files) write(path string, text []byte, like fs.FileInfo) error {
	err := safefile.Write(path, text, safefile.Options{Like: like, Staging: f.hidden("new")})
	if err != nil {
		return blockedf("writing %s: %w", path, err)
	}
	return nil
}
