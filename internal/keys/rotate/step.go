package rotate

import (
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/verdict"
)

// facts are all that the next step follows from.
type facts struct {
	// last is the file that the rotation ends on.
	last fileIndex
	// released is the latest file that may have reached a server.
	released fileIndex
	// onDisk is the file at the path that the user gave.
	onDisk  fileIndex
	servers []server
	// obstacles rule out every step. doubts are about servers that cannot be seen or judged now, and may pass.
	obstacles, doubts []verdict.Finding
	// notReady has a finding for each server that fails its readiness checks.
	notReady []verdict.Finding
	// interrupted is the file whose deploy an earlier run did not see to its end, until this run has deployed one.
	interrupted fileIndex
	// awaited is the file that this run has deployed, until every server has been seen with it.
	awaited fileIndex
	// keyIDPending says why the servers are not shown to know a new KMS key ID.
	keyIDPending string
	stored       stored
	// aborting means that the files lead back, and that nothing is migrated.
	aborting bool
}

// server is an API server that answers.
type server struct {
	name string
	file fileIndex
	// reloads means that it loads a changed file by itself.
	reloads bool
	// cannotDecrypt means that it has met a value which its keys do not read.
	cannotDecrypt bool
}

// stored is what this run has found out about the values in etcd. It is never saved, and every deploy resets it.
type stored int

const (
	unchecked stored = iota
	// stale means that a value needs an old key.
	stale
	migrated
	// verified means that every value is under the new key, and that every server writes it.
	verified
	// readableWithoutOldKeys means that the final file has been held against what is stored.
	readableWithoutOldKeys
)

type action int

const (
	stop action = iota
	wait
	deployFile
	awaitKeyID
	migrateObjects
	verifyObjects
	checkRemoval
	finish
)

// step is what to do next.
type step struct {
	action action
	// file goes with deployFile. inDoubt means that not every server is in sight.
	file    fileIndex
	inDoubt bool
	// findings go with stop and wait.
	findings []verdict.Finding
}

func deploying(file fileIndex) step { return step{action: deployFile, file: file} }

// next is the whole logic of a rotation. Servers on neighbouring files read each other's writes, so
// it moves all of them one file at a time, and takes them back where something else has moved them apart.
func next(f facts) step {
	if len(f.obstacles) > 0 {
		return step{action: stop, findings: f.obstacles}
	}
	if len(f.doubts) > 0 {
		return f.whileInDoubt()
	}
	if behind := f.notYetLoaded(); len(behind) > 0 {
		return step{action: wait, findings: []verdict.Finding{fileNotLoaded(behind, len(f.servers))}}
	}
	if file, needed := f.mendingFile(); needed {
		return deploying(file) // Do not wait for readiness first: a server that lacks a key never becomes ready.
	}
	forward := f.forward()
	// A deploy that was cut short, or that is being undone, may be why a server is not ready. The next does not wait.
	repeats := forward.action == deployFile && (forward.file == f.interrupted || f.aborting)
	if len(f.notReady) > 0 && !repeats {
		return step{action: wait, findings: f.notReady}
	}
	return forward
}

// whileInDoubt repeats a deploy that may have left servers down, since only the deploy command
// brings them back. Without every server in sight, it never removes a key.
func (f facts) whileInDoubt() step {
	unexplained := slices.ContainsFunc(f.doubts, func(doubt verdict.Finding) bool {
		return doubt.Kind != kindUnreachable && doubt.Kind != kindServerMissing
	})
	if f.interrupted == originalFile || unexplained {
		return step{action: wait, findings: f.doubts}
	}
	file, needed := f.mendingFile()
	if !needed {
		file = min(f.interrupted, writingFile)
	}
	return step{action: deployFile, file: file, inDoubt: true}
}

func (f facts) notYetLoaded() (behind []server) {
	for _, server := range f.servers {
		if f.awaited != originalFile && server.file != f.awaited {
			behind = append(behind, server)
		}
	}
	return behind
}

// mendingFile returns the file that lets every server read everything again, if one of them may lack a key.
func (f facts) mendingFile() (_ fileIndex, needed bool) {
	switch {
	case f.released == originalFile:
		return originalFile, false
	case f.serverLacksOldKeys() && f.earliest() < writingFile:
		return writingFile, true
	case f.earliest() < readingFile:
		return readingFile, true
	case f.oldKeysGone() && f.oldKeysMissed():
		return writingFile, true
	}
	return originalFile, false
}

// oldKeysGone reports whether a server may have the final file, or be about to load it.
func (f facts) oldKeysGone() bool { return f.onDisk == finalFile || f.serverLacksOldKeys() }

func (f facts) serverLacksOldKeys() bool {
	return slices.ContainsFunc(f.servers, func(s server) bool {
		mayHaveFinal := s.file == unknownFile && f.released == finalFile
		return s.file == finalFile || mayHaveFinal
	})
}

// oldKeysMissed reports whether some value is seen to need an old key.
func (f facts) oldKeysMissed() bool {
	cannotStart := len(f.notReady) > 0 && slices.ContainsFunc(f.servers, func(s server) bool {
		return s.file == finalFile && s.cannotDecrypt
	})
	return f.stored == stale || cannotStart
}

// serverWentBack reports whether there is evidence that a server no longer writes with the new key.
// One without a hash that has merely restarted is left to the migration's probe.
func (f facts) serverWentBack() bool {
	return len(f.obstacles) > 0 || slices.ContainsFunc(f.servers, func(s server) bool {
		if s.file == unknownFile {
			return s.cannotDecrypt
		}
		return s.file < writingFile
	})
}

// earliest is the file of the server that is furthest behind.
func (f facts) earliest() fileIndex {
	earliest := f.last
	for _, server := range f.servers {
		earliest = min(earliest, server.file)
	}
	return earliest
}

// forward is the next step while every server reads what the others write.
func (f facts) forward() step {
	switch {
	case f.keyIDPending != "":
		return step{action: awaitKeyID}
	case f.last == originalFile:
		return f.afterRollout()
	case f.earliest() < readingFile:
		return deploying(readingFile)
	case f.earliest() < writingFile:
		return deploying(writingFile)
	case f.oldKeysGone():
		return f.removal()
	case f.onDisk != writingFile: // Whatever put it back may have put the servers' copies back too.
		return deploying(writingFile)
	}
	return f.afterRollout()
}

func (f facts) afterRollout() step {
	switch {
	case f.aborting:
	case f.stored < migrated:
		return step{action: migrateObjects}
	case f.stored < verified:
		return step{action: verifyObjects}
	case f.last == finalFile:
		return f.removal()
	}
	return step{action: finish}
}

// removal checks what is stored before the final deploy, and again after it, since each deploy resets
// f.stored. A value under an old key can come back at any time, as in a restore.
func (f facts) removal() step {
	switch {
	case f.stored != readableWithoutOldKeys:
		return step{action: checkRemoval}
	case f.earliest() < finalFile || f.onDisk != finalFile:
		return deploying(finalFile)
	}
	return step{action: finish}
}

// stage is empty for a step that belongs to none.
func (s step) stage() Stage {
	switch s.action {
	case deployFile:
		return s.file.stage()
	case awaitKeyID:
		return WaitForKeyID
	case migrateObjects:
		return Migrate
	case verifyObjects:
		return Verify
	case checkRemoval:
		return RemoveKey
	default:
		return ""
	}
}

// String completes "refusing to".
func (s step) String() string {
	switch {
	case s.stage() == RemoveKey:
		return "complete the removal of the old keys"
	case s.action == deployFile:
		return fmt.Sprintf("deploy the file of the stage %s", s.stage())
	}
	return "go on with the rotation"
}
