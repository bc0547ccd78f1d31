package rotate

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAnAbortLeadsBackThroughWhatWasReleased(t *testing.T) {
	const original, reading, writing, final = originalFile, readingFile, writingFile, finalFile
	for name, test := range map[string]struct {
		released, deploying fileIndex
		unused              bool
		want                []fileIndex
		wantDeploying       fileIndex
		retires             int
	}{
		"the new key is unused":     {released: reading, unused: true, want: []fileIndex{reading, reading, original}, retires: 1},
		"that is not shown":         {released: reading, want: []fileIndex{original, original, reading}},
		"the new key writes":        {released: writing, want: []fileIndex{writing, writing, reading}},
		"in the middle of a deploy": {released: writing, deploying: writing, want: []fileIndex{writing, writing, reading}, wantDeploying: writing},
		"the old key is removed":    {released: final, deploying: final, want: []fileIndex{final, writing, reading}, wantDeploying: reading},
	} {
		forward := &state{ID: "1", Files: testFiles(t), Released: test.released, Deploying: test.deploying}
		back := forward.reversed(test.unused)
		var got []fileIndex
		for _, text := range back.Files {
			got = append(got, forward.indexOf(text))
		}
		if !slices.Equal(got, test.want) || back.Deploying != test.wantDeploying || !back.valid() {
			t.Errorf("%s: the files are %v, and %d is on its way", name, got, back.Deploying)
		}
		if back.indexOf(forward.Files[original]) == foreignFile {
			t.Errorf("%s: a server with the original would stop the abort", name)
		}
		if keys := back.file(back.archived()).AllKeys(); len(keys) != 2 || len(back.retiredKeys()) != test.retires {
			t.Errorf("%s: the archive has %v, and retires %v", name, keys, back.retiredKeys())
		}
	}
}

func TestAnAbortMigratesNothingAndDoesNotWaitToDeploy(t *testing.T) {
	aborting := func(f *facts) { f.aborting, f.last = true, writingFile }
	if got := next(at(writingFile, readingFile).with(aborting, unready)); got.action != deployFile || got.file != writingFile {
		t.Errorf("with a server that is not ready, got %+v", got)
	}
	if got := next(at(writingFile, writingFile).with(aborting)); got.action != finish {
		t.Errorf("with the file on every server, got %+v", got)
	}
}

func TestAnArchiveIsNamedAfterItsKeysAndReplacesNone(t *testing.T) {
	f := &files{path: filepath.Join(t.TempDir(), "encryption.yaml")}
	s := &state{ID: "1", Files: testFiles(t)}
	for i, text := range s.Files {
		s.Files[i] = bytes.ReplaceAll(text, []byte("name: old"), []byte(`name: "../k:1"`))
	}
	for _, want := range []string{"encryption.retired-.._k_1.yaml", "encryption.retired-.._k_1.2.yaml"} {
		s.Archive = f.freeArchiveLabel(s)
		if err := f.archive(s); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(filepath.Join(filepath.Dir(f.path), want)); err != nil || !IsArchive(want) || !s.valid() {
			t.Errorf("the label is %q: %v", s.Archive, err)
		}
	}
}
