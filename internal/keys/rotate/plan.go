package rotate

import (
	"slices"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Stage is one step of a rotation. The words are part of the plugin's output.
type Stage string

// The stages, in order. A rotation has some of them.
const (
	AddKey       Stage = "AddKey"
	WriteKey     Stage = "WriteKey"
	WaitForKeyID Stage = "WaitForKeyID"
	Migrate      Stage = "Migrate"
	Verify       Stage = "Verify"
	RemoveKey    Stage = "RemoveKey"
)

// Plan is what a rotation does, and how far it has come.
type Plan struct {
	Stages []Stage
	// Done counts the stages before the present one. It goes down when something has undone a stage.
	Done int
	// Resumed means that an earlier run began it.
	Resumed bool
	// Resources are the file's entries that are encrypted. Those in Unrotated keep the KMS key that they have.
	Resources, Unrotated []string
	NewKeys, OldKeys     []keyconfig.Key
	// Archive is the file that keeps the OldKeys.
	Archive string
}

func (s *state) position(stage Stage) int { return slices.Index(s.stages(), stage) }

// presumedDone is for the plan of a run that has not seen the servers yet. No step follows from it.
func (s *state) presumedDone() int {
	switch {
	case s.Deploying != originalFile:
		return s.position(s.Deploying.stage())
	case s.Released != originalFile:
		return s.position(s.Released.stage()) + 1
	}
	return 0
}

func (r *rotation) plan() Plan {
	p := Plan{
		Stages:  r.state.stages(),
		Done:    r.done,
		Resumed: r.result.Resumed,
		NewKeys: r.state.newKeys(),
		OldKeys: r.state.oldKeys(),
	}
	if len(p.OldKeys) > 0 {
		p.Archive = r.files.archivePath(r.state.ID)
	}
	last := r.state.file(r.state.last())
	for _, entry := range last.Entries {
		key, _ := last.WriteKey(entry)
		if key == keyconfig.Plaintext() {
			continue
		}
		p.Resources = append(p.Resources, keyconfig.EntryName(entry))
		if !slices.Contains(p.NewKeys, key) && !r.hasNewKeyID(key) {
			p.Unrotated = append(p.Unrotated, keyconfig.EntryName(entry))
		}
	}
	return p
}
