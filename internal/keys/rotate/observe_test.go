package rotate

import (
	"errors"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// seeing returns a rotation that has seen one server.
func seeing(s *state, hash string) *rotation {
	return &rotation{
		state:  s,
		parsed: s.parsed(),
		files:  &files{path: "encryption.yaml"},
		seen:   apiservers.State{Servers: []apiservers.Server{{Metrics: apiservers.Metrics{Started: 1, ConfigHash: hash}}}},
	}
}

func TestWhichFileAServerHas(t *testing.T) {
	texts := testFiles(t)
	hashOf := func(file fileIndex) string { return keyconfig.Hash(string(texts[file])) }
	for name, test := range map[string]struct {
		hash                         string
		released, deploying, awaited fileIndex
		want, wantReleased           fileIndex
	}{
		"by its hash":                 {hash: hashOf(readingFile), released: writingFile, want: readingFile, wantReleased: writingFile},
		"further than the state says": {hash: hashOf(finalFile), released: readingFile, want: finalFile, wantReleased: finalFile},
		"another file":                {hash: keyconfig.Hash("other"), want: foreignFile},
		"no hash, at the start":       {want: originalFile},
		"no hash, restarted in this run's deploy": {
			released: readingFile, deploying: readingFile, awaited: readingFile, want: readingFile, wantReleased: readingFile,
		},
		"no hash, restarted between two runs": {
			released: readingFile, deploying: readingFile, want: unknownFile, wantReleased: readingFile,
		},
	} {
		r := seeing(&state{Files: texts, Released: test.released, Deploying: test.deploying}, test.hash)
		r.awaited = test.awaited
		var f facts
		r.judgeFiles(&f)
		if f.servers[0].file != test.want || r.state.Released != test.wantReleased {
			t.Errorf("%s: file %d, released %d", name, f.servers[0].file, r.state.Released)
		}
		if hasKind(f.obstacles, kindOtherFile) != (test.want == foreignFile) {
			t.Errorf("%s: obstacles %v", name, f.obstacles)
		}
	}
}

func TestADeployMayReplaceOnlyTheRotationsOwnTexts(t *testing.T) {
	fromWindows := strings.ReplaceAll(originalText, "\n", "\r\n")
	sum := func(text string) string { return strings.TrimPrefix(keyconfig.Hash(text), "sha256:") }
	for servers, want := range map[string][]string{
		fromWindows:                {sum(fromWindows)},
		originalText:               {sum(fromWindows), sum(originalText)},
		"# other\n" + originalText: {sum(fromWindows)},
	} {
		r := seeing(&state{Files: [][]byte{[]byte(fromWindows)}}, keyconfig.Hash(servers))
		if got := r.replaceableSums(); !slices.Equal(got, want) {
			t.Errorf("servers on %q: got %v, want %v", servers, got, want)
		}
	}
}

func TestServersThatDoNotAnswer(t *testing.T) {
	down := apierrors.NewServiceUnavailable("starting")
	forbidden := apierrors.NewForbidden(schema.GroupResource{Resource: "leases"}, "", errors.New("no"))
	for name, test := range map[string]struct {
		err          error
		released     fileIndex
		deployed     bool
		want         verdict.Kind
		namesArchive bool
	}{
		"down before a new key writes": {err: down, released: readingFile, want: kindUnreachable},
		"down after that":              {err: down, released: writingFile, want: kindUnreachable, namesArchive: true},
		"down in this run's deploy":    {err: down, released: writingFile, deployed: true, want: kindUnreachable},
		"they refuse":                  {err: forbidden, released: writingFile, want: kindServersHidden},
	} {
		r := seeing(&state{ID: "1", Released: test.released}, "")
		r.deployed = test.deployed
		got := r.unanswered(test.err)
		namesArchive := strings.Contains(got.Remedy.Action, "encryption.retired-1.yaml")
		if got.Verdict != verdict.Unknown || got.Kind != test.want || namesArchive != test.namesArchive {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestOnlyAServerThatIsGoneCanBeForgotten(t *testing.T) {
	both := []member{{Lease: "a", Hostname: "cp1"}, {Lease: "b", Hostname: "cp2"}}
	justDied := running(1, "a", "b")
	justDied.Gap = "reached 1 of 2"
	for name, test := range map[string]struct {
		state   apiservers.State
		forget  string
		refusal string
	}{
		"gone":             {state: running(1, "a"), forget: "cp2"},
		"it has just died": {state: justDied, forget: "cp2"},
		"without a name":   {state: running(1, "a"), forget: unnamed},
		"running":          {state: running(2, "a", "b"), forget: "cp2", refusal: "is running"},
		"misspelt":         {state: running(1, "a"), forget: "cp3", refusal: "There are cp1, cp2"},
	} {
		forget := []string{test.forget}
		err := roster{}.updated(both, test.state, forget).checkForget(forget, test.state)
		if !refusedWith(err, test.refusal) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// refusedWith reports whether an error has some words in it, or is nil if there are none.
func refusedWith(err error, words string) bool {
	if words == "" {
		return err == nil
	}
	return err != nil && strings.Contains(err.Error(), words)
}

func TestThePlanBeforeTheServersAreSeen(t *testing.T) {
	texts := testFiles(t)
	for _, test := range []struct {
		released, deploying fileIndex
		want                int
	}{
		{want: 0},
		{released: readingFile, deploying: readingFile, want: 0},
		{released: readingFile, want: 1},
		{released: writingFile, want: 2},
		{released: finalFile, deploying: writingFile, want: 1},
		{released: finalFile, deploying: finalFile, want: 4},
	} {
		s := state{Files: texts, Released: test.released, Deploying: test.deploying}
		if got := s.presumedDone(); got != test.want {
			t.Errorf("%+v: %d stages are done", test, got)
		}
	}
}
