package rotate

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/encryption"
)

const stateFormat = 1

// The indices of state.Files.
const (
	originalFile = iota
	readingFile
	writingFile
	finalFile
)

var validID = regexp.MustCompile(`^[0-9a-z-]+$`)

// state is what a rotation keeps beside the file until it has finished. It is saved before each step that it describes.
type state struct {
	Format int `json:"format"`
	// ID is part of the new key's name.
	ID string `json:"id"`
	// Cluster is the UID of kube-system.
	Cluster types.UID `json:"cluster"`
	// Files has the original, and the text of every stage. They are all made at once, so there is never a second new key.
	Files [][]byte `json:"files"`
	Done  int      `json:"done"`
	// Reloads is set once the present stage's file has passed its check, and may be on its way.
	Reloads assurance.Reloads     `json:"reloads,omitempty"`
	KeyID   assurance.KeyIDChange `json:"keyID,omitzero"`
}

func (s *state) stages() []Stage {
	switch len(s.Files) - 1 {
	case originalFile:
		return []Stage{WaitForKeyID, Migrate, Verify}
	case writingFile:
		return []Stage{AddKey, WriteKey, Migrate, Verify}
	}
	return []Stage{AddKey, WriteKey, Migrate, Verify, RemoveKey}
}

// stage is empty when all are done.
func (s *state) stage() Stage { return append(s.stages(), "")[s.Done] }

// stageFile is the index of the file that the servers run once the present stage is done.
func (s *state) stageFile() int {
	switch s.stage() {
	case AddKey:
		return readingFile
	case RemoveKey, "":
		return len(s.Files) - 1
	default:
		return min(writingFile, len(s.Files)-1)
	}
}

// file parses anew each time, since a Config holds the KMS connections of whoever used it.
func (s *state) file(i int) *encryption.Config {
	file, _ := encryption.Parse(s.Files[i]) // valid has seen to that.
	return file
}

func (s *state) has(text []byte) bool {
	return slices.ContainsFunc(s.Files, func(file []byte) bool { return bytes.Equal(file, text) })
}

func (s *state) valid() bool {
	parses := !slices.ContainsFunc(s.Files, func(text []byte) bool { _, err := encryption.Parse(text); return err != nil })
	return parses && slices.Contains([]int{originalFile, writingFile, finalFile}, len(s.Files)-1) && s.Done >= 0 && s.Done <= len(s.stages()) && validID.MatchString(s.ID)
}

func (r *rotation) loadOrPlan() (_ *state, resumed bool, _ error) {
	text, err := r.files.read()
	if err != nil {
		return nil, false, err
	}
	saved, err := os.ReadFile(r.files.statePath())
	if errors.Is(err, fs.ErrNotExist) {
		s, err := r.newState(text)
		return s, false, err
	} else if err != nil {
		return nil, false, err
	}
	s := &state{}
	switch {
	case json.Unmarshal(saved, s) != nil || s.Format != stateFormat || !s.valid():
		return nil, false, fmt.Errorf("%s is damaged, or from a newer release. %s", r.files.statePath(), r.howToGiveUp())
	case !s.has(text):
		return nil, false, fmt.Errorf("%s was edited during an unfinished rotation. Undo that to carry on. %s", r.files.path, r.howToGiveUp())
	}
	if added := s.file(len(s.Files) - 1).KeysNotIn(s.file(originalFile)); r.Provider != "" && (len(added) == 0 || added[0].Provider != r.Provider) {
		return nil, false, fmt.Errorf("an unfinished rotation is not to %s: finish it first, without --provider", r.Provider)
	}
	// What verify said before the interruption may no longer hold.
	if stage := s.stage(); stage == Verify || stage == RemoveKey && s.Reloads == nil {
		s.Done = slices.Index(s.stages(), Migrate)
	}
	return s, true, nil
}

func (r *rotation) newState(text []byte) (*state, error) {
	id := r.Migrate.Engine.Clock.Now().UTC().Format("20060102-") + strings.ToLower(rand.Text()[:8])
	files, err := encryption.RotationFiles(text, encryption.NewKey{Name: "key-" + id, Provider: r.Provider, KMSEndpoint: r.KMSEndpoint})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.files.path, err)
	}
	if len(files) > 0 && r.KMSKeyID != "" {
		return nil, errors.New("--kms-key-id is for a file in which only KMS v2 providers encrypt")
	}
	return &state{Format: stateFormat, ID: id, Files: append([][]byte{text}, files...)}, nil
}

func (r *rotation) howToGiveUp() string {
	return fmt.Sprintf("To give that rotation up, make %s the file that every API server runs, move %s away, and delete the Lease %s in kube-system",
		r.files.path, r.files.statePath(), leaseName)
}
