package rotate

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/verify"
)

// The archive is the file that has both the old keys and the new, and so reads whatever is stored or backed up before
// or during the rotation. It is there from the first deploy, so that no key depends on a file that others may replace.

const (
	archivePrefix = "retired-"
	maxLabel      = 80
)

var (
	validLabel = regexp.MustCompile(`^[\w.+-]*$`)
	notInLabel = regexp.MustCompile(`[^\w.-]`)
)

// lostKeys returns the keys that one file has for some entry, and another lacks there. Identity is no key.
func lostKeys(file, earlier *keyconfig.Config) (keys []keyconfig.Key) {
	for _, entry := range file.JointEntries(earlier) {
		for _, lost := range file.Loses(earlier, entry) {
			if lost.Key != keyconfig.Plaintext() && lost.Loss != keyconfig.OtherPlugin && !slices.Contains(keys, lost.Key) {
				keys = append(keys, lost.Key)
			}
		}
	}
	return keys
}

// archived is the file that has every key.
func (s *state) archived() fileIndex {
	if s.aborting() && len(lostKeys(s.file(writingFile), s.file(readingFile))) > 0 {
		return readingFile
	}
	return s.migrationFile()
}

// retiredKeys are those that only the archive keeps for some resource.
func (s *state) retiredKeys() []keyconfig.Key {
	return lostKeys(s.file(s.last()), s.file(s.archived()))
}

// archiveLabel falls back on the ID, by which an archive with no label is named.
func (s *state) archiveLabel() string {
	if s.Archive == "" {
		return s.ID
	}
	return s.Archive
}

// freeArchiveLabel names an archive after the keys that it retires. A name can come again, and an earlier archive must stay.
func (f *files) freeArchiveLabel(s *state) string {
	var names []string
	for _, key := range s.retiredKeys() {
		names = append(names, notInLabel.ReplaceAllString(key.Name, "_"))
	}
	if len(names) == 0 {
		return ""
	}
	joined := strings.Join(names, "+")
	joined = joined[:min(len(joined), maxLabel)]
	label := joined
	for n := 2; ; n++ {
		if _, err := os.Lstat(f.beside(archivePrefix + label)); err != nil {
			return label
		}
		label = fmt.Sprintf("%s.%d", joined, n)
	}
}

func (f *files) archivePath(s *state) string { return f.beside(archivePrefix + s.archiveLabel()) }

// firstArchivePath is that of the rotation's own archive, which stays until its abort has finished.
func (f *files) firstArchivePath(s *state) string {
	if s.aborting() {
		return f.beside(archivePrefix + s.Abandoned.Archive)
	}
	return f.archivePath(s)
}

func (f *files) archive(s *state) error { return f.update(f.archivePath(s), s.Files[s.archived()]) }

// tidyArchives removes those that have no key but the file's own.
func (f *files) tidyArchives(s *state) {
	if !s.begun() || len(s.retiredKeys()) == 0 {
		_ = os.Remove(f.archivePath(s))
	}
	if first := f.firstArchivePath(s); first != f.archivePath(s) {
		_ = os.Remove(first)
	}
}

// IsArchive reports whether a file is named as a rotation names its archive.
func IsArchive(path string) bool { return strings.Contains(filepath.Base(path), "."+archivePrefix) }

// KeptBeside returns the archives beside a file, and the keys of its unfinished rotation. The warnings name what could not be read.
func KeptBeside(name string) (kept []verify.KeyFile, warnings []string) {
	path, err := resolve(name)
	if err != nil { // Such as a pipe.
		return nil, nil
	}
	f := &files{path: path}
	take := func(name string, text []byte, err error) {
		var file verify.KeyFile
		if err == nil {
			file, err = verify.NewKeyFile(name, text)
		}
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("%s was not searched for keys: %v", name, err))
			return
		}
		kept = append(kept, file)
	}
	entries, err := os.ReadDir(filepath.Dir(path))
	if err != nil {
		take(filepath.Dir(path), nil, err)
	}
	stem := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), stem+"."+archivePrefix) && entry.Type().IsRegular() {
			archive := &files{path: filepath.Join(filepath.Dir(path), entry.Name())}
			text, err := archive.read()
			take(archive.path, text, err)
		}
	}
	if s, err := f.loadState(); err == nil {
		take(f.statePath(), s.Files[s.archived()], nil)
	} else if !os.IsNotExist(err) {
		take(f.statePath(), nil, err)
	}
	return kept, warnings
}
