package rotate

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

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
	// Files has the original, and the text of every stage. They are all made at once, so there is never a second new key.
	Files [][]byte `json:"files"`
	// Released is the latest file that may have reached a server.
	Released fileIndex `json:"released"`
	// Deploying is the file that is on its way, or 0.
	Deploying fileIndex             `json:"deploying,omitempty"`
	Servers   roster                `json:"servers"`
	Sightings sightings             `json:"sightings,omitempty"`
	KeyID     assurance.KeyIDChange `json:"keyID,omitzero"`
}

func (s *state) last() fileIndex { return fileIndex(len(s.Files) - 1) }

// migrationFile is the one that the servers run during the migration.
func (s *state) migrationFile() fileIndex { return min(writingFile, s.last()) }

func (s *state) stages() []Stage {
	switch s.last() {
	case originalFile:
		return []Stage{WaitForKeyID, Migrate, Verify}
	case writingFile:
		return []Stage{AddKey, WriteKey, Migrate, Verify}
	default:
		return []Stage{AddKey, WriteKey, Migrate, Verify, RemoveKey}
	}
}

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

func (s *state) indexOf(text []byte) fileIndex {
	at := slices.IndexFunc(s.Files, func(file []byte) bool { return bytes.Equal(file, text) })
	if at < 0 {
		return foreignFile
	}
	return fileIndex(at)
}

func (s *state) newKeys() []keyconfig.Key { return s.file(s.last()).KeysNotIn(s.file(originalFile)) }

func (s *state) oldKeys() []keyconfig.Key { return s.file(originalFile).KeysNotIn(s.file(s.last())) }

func (s *state) valid() bool {
	endsWell := slices.Contains([]fileIndex{originalFile, writingFile, finalFile}, s.last())
	if !validID.MatchString(s.ID) || !endsWell {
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

func (r *rotation) loadOrPlan() (_ *state, resumed bool, _ error) {
	text, err := r.files.read()
	if err != nil {
		return nil, false, err
	}
	s, err := r.files.loadState()
	if errors.Is(err, fs.ErrNotExist) {
		s, err := r.newState(text)
		return s, false, err
	}
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w. %s", r.files.statePath(), err, r.howToGiveUp())
	}
	if s.indexOf(text) == foreignFile {
		return nil, false, fmt.Errorf("%s was edited during an unfinished rotation. Undo that to carry on. %s", r.files.path, r.howToGiveUp())
	}
	added := s.newKeys()
	if r.Provider != "" && (len(added) == 0 || added[0].Provider != r.Provider) {
		return nil, false, fmt.Errorf("an unfinished rotation is not to %s: finish it first, without --provider", r.Provider)
	}
	return s, true, nil
}

func (r *rotation) newState(text []byte) (*state, error) {
	id := r.cluster.Clock.Now().UTC().Format("20060102-") + strings.ToLower(rand.Text()[:8])
	files, err := keyfile.RotationFiles(text, keyfile.NewKey{Name: "key-" + id, Provider: r.Provider, KMSEndpoint: r.KMSEndpoint})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.files.path, err)
	}
	if len(files) > 0 && r.KMSKeyID != "" {
		return nil, errors.New("--kms-key-id is for a file in which only KMS v2 providers encrypt")
	}
	return &state{Format: stateFormat, ID: id, Files: append([][]byte{text}, files...)}, nil
}

func (r *rotation) howToGiveUp() string {
	return fmt.Sprintf("To give that rotation up, have every API server run one file that has all keys in use, save that as %s, "+
		"move %s away, and delete the Lease %s in kube-system", r.files.path, r.files.statePath(), leaseName)
}
