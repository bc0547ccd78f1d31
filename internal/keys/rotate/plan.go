package rotate

import (
	"slices"

	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Stage is one step of a rotation. The words are part of the plugin's output.
type Stage string

// The stages, in order. A rotation has some of them, and an abort only the last.
const (
	Enable       Stage = "Enable"
	AddKey       Stage = "AddKey"
	WriteKey     Stage = "WriteKey"
	WaitForKeyID Stage = "WaitForKeyID"
	Migrate      Stage = "Migrate"
	Verify       Stage = "Verify"
	RemoveKey    Stage = "RemoveKey"
	Abort        Stage = "Abort"
)

// Plan is what a rotation does, and how far it has come.
type Plan struct {
	Stages []Stage
	// Done counts the stages before the present one. It goes down when something has undone a stage.
	Done int
	// Resumed means that an earlier run began it.
	Resumed bool
	// Path is the file that is rewritten.
	Path string
	// Resources are the entries that are migrated. Those in Unrotated keep the KMS key that they have.
	Resources, Unrotated []string
	Changes              []Change
	NewKeys, OldKeys     []keyconfig.Key
	// Archive is the file that keeps the OldKeys.
	Archive string
}

// Change is an entry that gets another write key. Either key can be identity.
type Change struct {
	Resource string
	From, To keyconfig.Key
}

func (s *state) stages() (stages []Stage) {
	switch {
	case s.aborting():
		return []Stage{Abort}
	case s.followsKMS():
		return []Stage{WaitForKeyID, Migrate, Verify}
	case s.FromNothing:
		stages = append(stages, Enable)
	}
	for file := s.start() + 1; file <= writingFile; file++ {
		stages = append(stages, file.stage())
	}
	stages = append(stages, Migrate, Verify)
	if s.last() == finalFile {
		stages = append(stages, RemoveKey)
	}
	return stages
}

// position counts the stages before one. A deploy that the plan does not have belongs to the first.
func (s *state) position(stage Stage) int { return max(slices.Index(s.stages(), stage), 0) }

// presumedDone is for the plan of a run that has not seen the servers yet. No step follows from it.
func (s *state) presumedDone() int {
	switch {
	case s.aborting():
		return 0
	case s.Deploying != originalFile:
		return s.position(s.Deploying.stage())
	case s.begun():
		return s.position(s.Released.stage()) + 1
	}
	return 0
}

func (r *rotation) plan() Plan {
	p := Plan{Stages: []Stage{Abort}, Done: r.done, Resumed: r.result.Resumed, Path: r.files.path}
	if r.Abort && !r.state.aborting() {
		return p
	}
	p.OldKeys = r.state.retiredKeys()
	if len(p.OldKeys) > 0 {
		p.Archive = r.files.archivePath(r.state)
	}
	if r.Abort {
		return p
	}
	p.Stages = r.state.stages()
	p.NewKeys = r.state.newKeys()
	first, last := r.parsed[originalFile], r.parsed[r.state.last()]
	for _, entry := range last.JointEntries(first) {
		change := Change{Resource: keyconfig.EntryName(entry), From: first.Readers(entry)[0], To: last.Readers(entry)[0]}
		switch {
		case change.From != change.To:
			p.Changes = append(p.Changes, change)
		case change.To == keyconfig.Plaintext():
			continue
		case change.To.Provider == keyconfig.KMS && !r.hasNewKeyID(change.To):
			p.Unrotated = append(p.Unrotated, change.Resource)
		}
		p.Resources = append(p.Resources, change.Resource)
	}
	return p
}
