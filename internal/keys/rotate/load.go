package rotate

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"

	"github.com/svm-controller/svm-controller/internal/keys/config/keyfile"
)

// loadOrPlan returns the state of the unfinished rotation, or else of a new one.
func (r *rotation) loadOrPlan() (_ *state, resumed bool, _ error) {
	text, readErr := r.files.read()
	missing := errors.Is(readErr, fs.ErrNotExist)
	if readErr != nil && !missing {
		return nil, false, readErr
	}
	s, err := r.files.loadState()
	switch {
	case errors.Is(err, fs.ErrNotExist) && r.Abort:
		return &state{Files: [][]byte{[]byte(keyfile.Unencrypted)}}, false, readErr
	case errors.Is(err, fs.ErrNotExist):
		s, err := r.newState(text, missing)
		return s, false, err
	case err != nil:
		return nil, false, fmt.Errorf("%s: %w. %s", r.files.statePath(), err, r.howToGiveUp())
	case missing && s.FromNothing && !s.begun(): // The run that saved the state was killed before it wrote the file.
	case missing:
		return nil, false, fmt.Errorf("%s is missing, and its rotation is unfinished. Copy it back from an API server", r.files.path)
	case s.indexOf(text) == foreignFile:
		return nil, false, fmt.Errorf("%s was edited during an unfinished rotation. Undo that to carry on. %s", r.files.path, r.howToGiveUp())
	}
	return s, true, r.checkSameGoal(s)
}

// checkSameGoal keeps a run from finishing another change than the one that it was asked for.
func (r *rotation) checkSameGoal(s *state) error {
	added := s.newKeys()
	switch {
	case s.aborting() && !r.Abort:
		return errors.New("the abort of a rotation is unfinished: finish it first, with --abort")
	case r.To != nil && !bytes.Equal(r.To, s.Files[s.last()]):
		return errors.New("an unfinished rotation leads to another file than that of --to: finish it without that flag, or end it with --abort")
	case r.Provider != "" && (len(added) == 0 || added[0].Provider != r.Provider):
		return fmt.Errorf("an unfinished rotation is not to %s: finish it without --provider, or end it with --abort", r.Provider)
	}
	return nil
}

func (r *rotation) newState(text []byte, fromNothing bool) (_ *state, err error) {
	if fromNothing {
		text = []byte(keyfile.Unencrypted)
	}
	id := keyfile.NewID(r.cluster.Clock.Now())
	s := &state{Format: stateFormat, ID: id, Files: [][]byte{text}, FromNothing: fromNothing}
	next := r.To
	if next == nil {
		next, err = keyfile.WithNewKey(text, keyfile.NewKey{Name: keyfile.NewKeyName(id), Provider: r.Provider, KMSEndpoint: r.KMSEndpoint})
	}
	if err == nil && next != nil {
		s.Files, err = keyfile.Stages(text, next)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.files.path, err)
	}
	if next != nil && r.KMSKeyID != "" {
		return nil, errors.New("--kms-key-id is for a file in which only KMS v2 providers encrypt")
	}
	s.Released = s.start()
	s.Archive = r.files.freeArchiveLabel(s)
	return s, nil
}

func (r *rotation) howToGiveUp() string {
	return fmt.Sprintf("To give that rotation up by hand, have every API server run one file that has all keys in use, save that as %s, "+
		"move %s away, and delete the Lease %s in kube-system", r.files.path, r.files.statePath(), leaseName)
}
