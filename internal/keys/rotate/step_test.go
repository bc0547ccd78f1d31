package rotate

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/svm-controller/svm-controller/internal/verdict"
)

// at is a whole rotation that has released and written one file, with servers on the given ones.
func at(released fileIndex, files ...fileIndex) facts {
	f := facts{last: finalFile, released: released, onDisk: released}
	for i, file := range files {
		f.servers = append(f.servers, server{name: fmt.Sprint("cp", i), file: file})
	}
	return f
}

type change func(*facts)

func (f facts) with(changes ...change) facts {
	f.servers = slices.Clone(f.servers)
	for _, apply := range changes {
		apply(&f)
	}
	return f
}

func knowing(s stored) change           { return func(f *facts) { f.stored = s } }
func onDisk(file fileIndex) change      { return func(f *facts) { f.onDisk = file } }
func interrupted(file fileIndex) change { return func(f *facts) { f.interrupted = file } }
func awaiting(file fileIndex) change    { return func(f *facts) { f.awaited = file } }
func endingOn(file fileIndex) change    { return func(f *facts) { f.last = file } }
func doubting(kind verdict.Kind) change {
	return func(f *facts) { f.doubts = append(f.doubts, verdict.Finding{Kind: kind}) }
}
func unready(f *facts)       { f.notReady = []verdict.Finding{{Kind: kindNotReady}} }
func cannotDecrypt(f *facts) { f.servers[0].cannotDecrypt = true }
func obstructed(f *facts)    { f.obstacles = []verdict.Finding{{Kind: kindOtherFile}} }
func oldKeyID(f *facts)      { f.keyIDPending = "0 of 1" }

func TestNext(t *testing.T) {
	const original, reading, writing, final, unknown = originalFile, readingFile, writingFile, finalFile, unknownFile
	do := func(a action) step { return step{action: a} }
	for name, c := range map[string]struct {
		facts facts
		want  step
	}{
		"the start":               {at(original, original, original), deploying(reading)},
		"all read the new key":    {at(reading, reading, reading), deploying(writing)},
		"all write it":            {at(writing, writing, writing), do(migrateObjects)},
		"migrated":                {at(writing, writing).with(knowing(migrated)), do(verifyObjects)},
		"verified":                {at(writing, writing).with(knowing(verified)), do(checkRemoval)},
		"the removal is checked":  {at(writing, writing).with(knowing(readableWithoutOldKeys)), deploying(final)},
		"the removal is deployed": {at(final, final), do(checkRemoval)},
		"and checked again":       {at(final, final).with(knowing(readableWithoutOldKeys)), do(finish)},
		"no key to remove":        {at(writing, writing).with(endingOn(writing), knowing(verified)), do(finish)},
		"an old KMS key ID":       {at(original).with(endingOn(original), oldKeyID), do(awaitKeyID)},
		"a new KMS key ID":        {at(original).with(endingOn(original)), do(migrateObjects)},

		"a deploy is on its way":          {at(writing, writing, reading).with(awaiting(writing)), do(wait)},
		"an earlier deploy missed one":    {at(writing, writing, reading), deploying(writing)},
		"not ready at the start":          {at(original, original).with(unready), do(wait)},
		"not ready after a deploy":        {at(reading, reading).with(unready), do(wait)},
		"not ready after a failed deploy": {at(writing, reading).with(unready, interrupted(writing)), deploying(writing)},
		"another file":                    {at(writing, writing, foreignFile).with(obstructed, interrupted(writing)), do(stop)},

		"all were put back":                {at(writing, original, original).with(onDisk(original), unready), deploying(reading)},
		"one was put back":                 {at(writing, writing, original), deploying(reading)},
		"only the file was put back":       {at(writing, writing).with(onDisk(original)), deploying(writing)},
		"the final file was put back":      {at(final, final).with(onDisk(original), knowing(readableWithoutOldKeys)), deploying(final)},
		"one was put back at the removal":  {at(final, final, original).with(onDisk(original)), deploying(writing)},
		"all were put back at the removal": {at(final, original, original), deploying(reading)},
		"a restart without a hash":         {at(writing, writing, unknown), deploying(reading)},
		"the same at the removal":          {at(final, unknown).with(onDisk(writing)), deploying(writing)},
		"an old value":                     {at(writing, writing).with(knowing(stale)), do(migrateObjects)},
		"an old value, the file rewritten": {at(final, writing).with(knowing(stale)), deploying(writing)},
		"an old value stops a server":      {at(final, final).with(unready, cannotDecrypt), deploying(writing)},
		"a server is merely starting":      {at(final, final).with(unready), do(wait)},

		"a server is missing": {
			at(writing, writing).with(doubting(kindServerMissing), knowing(readableWithoutOldKeys)),
			do(wait),
		},
		"it died in a deploy": {
			at(writing, writing).with(doubting(kindServerMissing), interrupted(writing)),
			deploying(writing),
		},
		"it died in the removal": {at(final, final).with(doubting(kindServerMissing), interrupted(final)), deploying(writing)},
		"it died, and another is put back": {
			at(writing, original).with(doubting(kindServerMissing), interrupted(writing)),
			deploying(reading),
		},
		"all died in a deploy":          {at(reading).with(doubting(kindUnreachable), interrupted(reading)), deploying(reading)},
		"all are down, not by a deploy": {at(writing).with(doubting(kindUnreachable)), do(wait)},
		"the servers refuse to be seen": {at(reading).with(doubting(kindServersHidden), interrupted(reading)), do(wait)},
	} {
		got := next(c.facts)
		if got.action != c.want.action || got.file != c.want.file {
			t.Errorf("%s: got action %d with file %d, want %d with %d", name, got.action, got.file, c.want.action, c.want.file)
		}
		if (got.action == wait || got.action == stop) && pass("go on", got.findings...) == nil {
			t.Errorf("%s: the gate is open", name)
		}
	}
}

// model is a cluster of two servers. Its facts leave out which keys the values are under, as a real one's do.
type model struct {
	facts
	oldValues, newValues bool
}

func (m *model) write() {
	for _, s := range m.servers {
		m.oldValues = m.oldValues || s.file < writingFile
		m.newValues = m.newValues || s.file >= writingFile
	}
}

func (m *model) reads(s server) bool {
	lacksOldKey := m.oldValues && s.file == finalFile
	lacksNewKey := m.newValues && s.file == originalFile
	return !lacksOldKey && !lacksNewKey
}

// deploy goes one server at a time, with writes in between. It returns false if that costs a server a value.
func (m *model) deploy(file fileIndex, order []int) bool {
	m.onDisk, m.released, m.stored = file, max(m.released, file), unchecked
	for _, i := range order {
		other := m.servers[1-i]
		couldRead := m.reads(other)
		m.servers[i].file = file
		m.write()
		if !m.reads(m.servers[i]) || couldRead && !m.reads(other) {
			return false
		}
	}
	return true
}

func (m *model) rotate(order []int) error {
	for range 12 {
		m.notReady = nil
		for i, s := range m.servers {
			m.servers[i].cannotDecrypt = !m.reads(s)
			if !m.reads(s) {
				unready(&m.facts)
			}
		}
		switch s := next(m.facts); s.action {
		case deployFile:
			if !m.deploy(s.file, order) {
				return fmt.Errorf("deploying file %d makes a value unreadable", s.file)
			}
		case migrateObjects:
			m.oldValues, m.stored = false, migrated
			m.write()
		case verifyObjects:
			m.stored = map[bool]stored{true: stale, false: verified}[m.oldValues]
		case checkRemoval:
			m.stored = map[bool]stored{true: stale, false: readableWithoutOldKeys}[m.oldValues]
		case finish:
			if m.oldValues || m.earliest() != finalFile || m.onDisk != finalFile {
				return fmt.Errorf("it finishes at %+v", m)
			}
			return nil
		default:
			return fmt.Errorf("it is stuck at %+v", m)
		}
	}
	return errors.New("it does not end")
}

func TestFromEveryStateItFinishesAndNoServerLosesAValue(t *testing.T) {
	const files = int(finalFile) + 1
	for n := range files * files * files * 4 {
		first, second, disk := fileIndex(n%files), fileIndex(n/files%files), fileIndex(n/files/files%files)
		values := n / files / files / files
		for _, order := range [][]int{{0, 1}, {1, 0}} {
			m := model{
				facts:     at(max(first, second, disk), first, second).with(onDisk(disk)),
				oldValues: values&1 != 0,
				newValues: values&2 != 0,
			}
			if m.newValues {
				m.released = max(m.released, writingFile)
			}
			m.write()
			start := fmt.Sprintf("%+v", m)
			if err := m.rotate(order); err != nil {
				t.Errorf("from %s: %v", start, err)
			}
		}
	}
}
