package rotate

import (
	"bytes"
	"context"
	"slices"

	keycheck "github.com/svm-controller/svm-controller/internal/keys/check"
)

// An abort is a rotation of its own, back through the files that were released, with no migration. It ends on
// the file that writes as the original did and reads every key, or on the original if no new key was ever used.

// abandoned is what an abort has to know of the rotation that it ends.
type abandoned struct {
	// Original is the file that the rotation began with. A server may still have it, or be given it again.
	Original []byte `json:"original"`
	// Archive is the label of that rotation's archive.
	Archive string `json:"archive"`
}

// turnBack replaces the state of a rotation that has deployed a file with that of its abort. Nothing is saved yet.
func (r *rotation) turnBack(ctx context.Context) error {
	f, err := r.observe(ctx)
	if err != nil {
		return err
	}
	if err := pass(r.goal(), f.obstacles...); err != nil {
		return err
	}
	newKeysUnused := false
	if r.state.Released == readingFile && len(f.doubts) == 0 {
		findings, err := r.checkFile(ctx, keycheck.Options{Next: r.parsed[originalFile], Current: r.parsed[readingFile], CurrentChecked: true})
		if err != nil {
			return err
		}
		newKeysUnused = len(findings) == 0
	}
	r.setState(r.state.reversed(newKeysUnused))
	r.state.Archive = r.files.freeArchiveLabel(r.state)
	return nil
}

// reversed returns the state of the abort.
func (s *state) reversed(newKeysUnused bool) *state {
	var path [][]byte
	switch {
	case s.Released == readingFile && newKeysUnused:
		path = [][]byte{s.Files[readingFile], s.Files[originalFile]}
	case s.Released == readingFile:
		path = [][]byte{s.Files[originalFile], s.Files[readingFile]}
	default:
		path = slices.Clone(s.Files[writingFile : s.Released+1])
		slices.Reverse(path)
		if len(lostKeys(s.file(readingFile), s.file(writingFile))) == 0 {
			path = append(path, s.Files[readingFile])
		}
	}
	path = slices.CompactFunc(path, bytes.Equal)
	for len(path) <= int(writingFile) {
		path = slices.Insert(path, 0, path[0])
	}
	back := &state{
		Format:    stateFormat,
		ID:        s.ID,
		Cluster:   s.Cluster,
		Files:     path,
		Released:  writingFile,
		Servers:   s.Servers,
		Sightings: sightings{},
		Abandoned: &abandoned{Original: s.Files[originalFile], Archive: s.archiveLabel()},
	}
	if s.Deploying != originalFile { // It may have left servers down, and only a deploy brings them back.
		back.Deploying = min(back.start()+1, writingFile)
	}
	for process, seen := range s.Sightings {
		if seen.File != unknownFile {
			seen.File = max(back.indexOf(s.Files[seen.File]), unknownFile)
		}
		back.Sightings[process] = seen
	}
	return back
}

// giveUp ends a rotation that has deployed no other keys, or finds that there is none.
func (r *rotation) giveUp(ctx context.Context) error {
	if err := r.identify(ctx); err != nil || r.DryRun || !r.result.Resumed {
		return err
	}
	if err := r.confirm(); err != nil {
		return err
	}
	return r.finish(ctx)
}

// keepOriginal saves the user's own text, where the abort has ended on one of ours.
func (r *rotation) keepOriginal() error {
	original := r.state.Abandoned.Original
	if bytes.Equal(original, r.state.Files[r.state.last()]) {
		return nil
	}
	r.result.Original = r.files.beside("original-" + r.state.ID)
	return r.files.update(r.result.Original, original)
}
