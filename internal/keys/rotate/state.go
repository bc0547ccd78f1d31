package rotate

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/internal/assurance"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
)

const stateFormat = 2

// fileIndex names one of a rotation's files. Its values are stored.
type fileIndex int

const (
	// foreignFile is none of them.
	foreignFile fileIndex = iota - 2
	// unknownFile may be any that was released.
	unknownFile
	originalFile
	// readingFile has the new key for reading only.
	readingFile
	// writingFile writes with the new key, and still has the old ones.
	writingFile
	finalFile
)

// stage is the one that deploys the file.
func (i fileIndex) stage() Stage {
	return map[fileIndex]Stage{readingFile: AddKey, writingFile: WriteKey, finalFile: RemoveKey}[i]
}

var (
	validID    = regexp.MustCompile(`^[0-9a-z-]+$`)
	errDamaged = errors.New("it is damaged, or from a newer release")
)

// state is what a rotation keeps beside the file until it has finished. It has what the cluster cannot
// show, and no note that a stage is done. It is saved before each step that it describes.
type state struct {
	Format int `json:"format"`
	// ID is part of the new key's name.
	ID string `json:"id"`
	// Cluster is the UID of kube-system.
	Cluster types.UID `json:"cluster"`
	// Files are those of keyfile.Stages, or else only the original. They are all made at once, so there is never a second new key.
	Files [][]byte `json:"files"`
	// Released is the latest file that may have reached a server.
	Released fileIndex `json:"released"`
	// Deploying is the file that is on its way, or 0.
	Deploying fileIndex             `json:"deploying,omitempty"`
	Servers   roster                `json:"servers"`
	Sightings sightings             `json:"sightings,omitempty"`
	KeyID     assurance.KeyIDChange `json:"keyID,omitzero"`
	// Archive is the part of the archive's name that says which keys it retires.
	Archive string `json:"archive,omitempty"`
	// FromNothing means that the servers had no file, so that the original is ours too.
	FromNothing bool `json:"fromNothing,omitempty"`
	// Abandoned is set once the rotation is being aborted. Files then lead back.
	Abandoned *abandoned `json:"abandoned,omitempty"`
}

func (s *state) last() fileIndex { return fileIndex(len(s.Files) - 1) }

// migrationFile is the one that the servers run during the migration.
func (s *state) migrationFile() fileIndex { return min(writingFile, s.last()) }

// file parses one of the files.
func (s *state) file(i fileIndex) *keyconfig.Config {
	file, _ := keyfile.Parse(s.Files[i]) // It was parsed when the state was made or loaded.
	return file
}

func (s *state) parsed() (files stageFiles) {
	for i := range s.Files {
		files = append(files, s.file(fileIndex(i)))
	}
	return files
}

// start is the last place that the original has among the files. The deploys up to there are not needed.
func (s *state) start() fileIndex {
	start := originalFile
	for start < s.migrationFile() && bytes.Equal(s.Files[start+1], s.Files[originalFile]) {
		start++
	}
	return start
}

// begun reports whether another file than the original may have reached a server.
func (s *state) begun() bool { return s.Released > s.start() || s.aborting() }

func (s *state) aborting() bool { return s.Abandoned != nil }

func (s *state) indexOf(text []byte) fileIndex {
	at := slices.IndexFunc(s.Files, func(file []byte) bool { return bytes.Equal(file, text) })
	switch {
	case at >= 0:
		return max(fileIndex(at), s.start())
	case s.aborting() && bytes.Equal(s.Abandoned.Original, text):
		return unknownFile
	}
	return foreignFile
}

// newKeys and oldKeys are those that only the last file has, and only the original. Identity is no key.
func (s *state) newKeys() []keyconfig.Key { return keysOnlyIn(s.file(s.last()), s.file(originalFile)) }

func (s *state) oldKeys() []keyconfig.Key { return keysOnlyIn(s.file(originalFile), s.file(s.last())) }

func keysOnlyIn(file, other *keyconfig.Config) []keyconfig.Key {
	return slices.DeleteFunc(file.KeysNotIn(other), func(key keyconfig.Key) bool { return key == keyconfig.Plaintext() })
}

func (s *state) valid() bool {
	endsWell := slices.Contains([]fileIndex{originalFile, writingFile, finalFile}, s.last())
	if !validID.MatchString(s.ID) || !validLabel.MatchString(s.Archive) || !endsWell {
		return false
	}
	if s.aborting() && (s.last() != writingFile || !validLabel.MatchString(s.Abandoned.Archive)) {
		return false
	}
	if s.Deploying < originalFile || s.Deploying > s.Released || s.Released > s.last() {
		return false
	}
	for _, seen := range s.Sightings {
		if seen.File < unknownFile || seen.File > s.Released {
			return false
		}
	}
	return !slices.Contains(s.parsed(), nil)
}

func decodeState(text []byte) (*state, error) {
	s := &state{}
	if json.Unmarshal(text, s) != nil {
		return nil, errDamaged
	}
	if s.Format == 1 && !s.upgradeFormat1(text) {
		return nil, errDamaged
	}
	if s.Format != stateFormat || !s.valid() {
		return nil, errDamaged
	}
	return s, nil
}
