package rotate

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func kindsOf(findings []verdict.Finding) (kinds []verdict.Kind) {
	for _, finding := range findings {
		kinds = append(kinds, finding.Kind)
	}
	return kinds
}

func TestWhenTheOldKeysCanGo(t *testing.T) {
	loss := verdict.Finding{Verdict: verdict.Unsafe, Kind: assurance.KindWouldBeUnreadable}
	doubt := verdict.Finding{Verdict: verdict.Unknown, Kind: assurance.KindNotShownReadable}
	for name, test := range map[string]struct {
		findings      []verdict.Finding
		released      fileIndex
		decryptFailed bool
		want          stored
		refused       bool
	}{
		"nothing was found":                {released: writingFile, want: readableWithoutOldKeys},
		"nothing was found after removal":  {released: finalFile, want: readableWithoutOldKeys},
		"a failure that has been mended":   {released: finalFile, decryptFailed: true, want: readableWithoutOldKeys},
		"a value is under an old key":      {findings: []verdict.Finding{loss}, released: writingFile, want: stale},
		"the same, beside a doubt":         {findings: []verdict.Finding{doubt, loss}, released: writingFile, want: stale},
		"a doubt":                          {findings: []verdict.Finding{doubt}, released: writingFile, refused: true},
		"a doubt after removal":            {findings: []verdict.Finding{doubt}, released: finalFile, refused: true},
		"a server misses a removed key":    {findings: []verdict.Finding{doubt}, released: finalFile, decryptFailed: true, want: stale},
		"a server with every key fails":    {findings: []verdict.Finding{doubt}, released: writingFile, decryptFailed: true, refused: true},
		"a finding that lacks its verdict": {findings: []verdict.Finding{{}}, released: writingFile, refused: true},
	} {
		got, err := judgeRemoval(removalFacts{findings: test.findings, released: test.released, decryptFailed: test.decryptFailed})
		_, refused := errors.AsType[*verdict.Refusal](err)
		if got != test.want || refused != test.refused {
			t.Errorf("%s: got %d, %v", name, got, err)
		}
	}
}

// everyCombination returns the facts with each one of each list of changes applied.
func everyCombination(start facts, choices ...[]change) []facts {
	all := []facts{start}
	for _, choice := range choices {
		var combined []facts
		for _, f := range all {
			for _, one := range choice {
				combined = append(combined, f.with(one))
			}
		}
		all = combined
	}
	return all
}

func forEach[T fileIndex | stored](set func(T) change, values ...T) (changes []change) {
	for _, value := range values {
		changes = append(changes, set(value))
	}
	return changes
}

func TestTheFinalFileGoesOutOnlyOnFullEvidence(t *testing.T) {
	files := []fileIndex{originalFile, readingFile, writingFile, finalFile}
	nothing := func(*facts) {}
	serverOn := func(file fileIndex) change {
		return func(f *facts) { f.servers = append(f.servers, server{file: file}) }
	}
	servers := append(forEach(serverOn, files...), serverOn(unknownFile))
	deployed := 0
	for _, f := range everyCombination(at(originalFile),
		servers,
		servers,
		forEach(func(file fileIndex) change { return func(f *facts) { f.released = file } }, files...),
		forEach(onDisk, files...),
		forEach(interrupted, files...),
		forEach(knowing, unchecked, stale, migrated, verified, readableWithoutOldKeys),
		[]change{nothing, obstructed, doubting(kindServerMissing), doubting(kindUnreachable), doubting(kindServersHidden)},
	) {
		got := next(f)
		removes := got.action == deployFile && got.file == finalFile
		if !removes && got.action != finish {
			continue
		}
		deployed++
		allInSight := len(f.doubts)+len(f.obstacles) == 0
		if !allInSight || f.stored != readableWithoutOldKeys || f.earliest() < writingFile {
			t.Fatalf("%+v leads to %+v", f, got)
		}
	}
	if deployed == 0 {
		t.Error("no facts lead to the removal")
	}
}

func TestOnlyAMigratedResourceIsMigratedAgain(t *testing.T) {
	migrations := migrate.Migrations{{Resource: "secrets"}}
	for name, test := range map[string]struct {
		report assurance.ResourceReport
		want   bool
	}{
		"stale":       {report: assurance.ResourceReport{Resource: "secrets", Count: etcd.Count{Stale: 1}}, want: true},
		"undecided":   {report: assurance.ResourceReport{Resource: "secrets", Count: etcd.Count{Undecided: 1}}},
		"not covered": {report: assurance.ResourceReport{Resource: "pods", Count: etcd.Count{Stale: 1}}},
	} {
		if got := needsMigration(assurance.Report{Resources: []assurance.ResourceReport{test.report}}, migrations); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestAServerHasGoneBackOnlyOnEvidence(t *testing.T) {
	for name, test := range map[string]struct {
		facts facts
		want  bool
	}{
		"all write the new key":    {facts: at(writingFile, writingFile, writingFile)},
		"one only reads it":        {facts: at(writingFile, writingFile, readingFile), want: true},
		"one has another file":     {facts: at(writingFile, writingFile).with(obstructed), want: true},
		"one is out of sight":      {facts: at(writingFile, writingFile).with(doubting(kindUnreachable))},
		"a restart without a hash": {facts: at(writingFile, unknownFile)},
		"and it fails to decrypt":  {facts: at(writingFile, unknownFile).with(cannotDecrypt), want: true},
	} {
		if got := test.facts.serverWentBack(); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestARedeployWithoutEtcd(t *testing.T) {
	for name, test := range map[string]struct {
		server    apiservers.Metrics
		deploying fileIndex
		want      []verdict.Kind
	}{
		"a hash shows the file":        {server: apiservers.Metrics{Started: 2, ConfigHash: "sha256:1"}},
		"the process was sighted":      {server: apiservers.Metrics{Started: 1}},
		"it restarted in a deploy":     {server: apiservers.Metrics{Started: 2}, deploying: writingFile},
		"it restarted at another time": {server: apiservers.Metrics{Started: 2}, want: []verdict.Kind{kindFileNotShown}},
		"it reloaded at another time":  {server: apiservers.Metrics{Started: 1, Reloads: 1}, want: []verdict.Kind{kindFileNotShown}},
	} {
		r := &rotation{
			state: &state{Deploying: test.deploying, Sightings: sightings{"1": {File: writingFile}}},
			seen:  apiservers.State{Servers: []apiservers.Server{{Metrics: test.server}}},
		}
		findings, err := r.checkRedeploy(t.Context(), readingFile)
		if err != nil || !slices.Equal(kindsOf(findings), test.want) {
			t.Errorf("%s: got %v, %v", name, findings, err)
		}
	}
}

func TestWhatARehearsalRefuses(t *testing.T) {
	for name, test := range map[string]struct {
		phase    svmv1.Phase
		counts   svmv1.Counts
		mutation bool
		want     []verdict.Kind
	}{
		"nothing changes":     {phase: svmv1.PhaseSucceeded},
		"it fails":            {phase: svmv1.PhaseFailed, counts: svmv1.Counts{Pruned: 1}, want: []verdict.Kind{kindMigrationFails}},
		"it never ran":        {want: []verdict.Kind{kindMigrationFails}},
		"an object is pruned": {phase: svmv1.PhaseSucceeded, counts: svmv1.Counts{Pruned: 1}, want: []verdict.Kind{kindNoBackupDir}},
		"a mutation is noted": {phase: svmv1.PhaseSucceeded, counts: svmv1.Counts{Mutated: 1}},
		"a mutation is wanted": {
			phase:    svmv1.PhaseSucceeded,
			counts:   svmv1.Counts{Mutated: 1},
			mutation: true,
			want:     []verdict.Kind{kindNoBackupDir},
		},
	} {
		var rehearsed migrate.Migration
		rehearsed.Phase = test.phase
		rehearsed.Counts = test.counts
		if test.mutation {
			rehearsed.Spec.Mutation = svmv1.MutationAllow
		}
		migrations := migrate.Migrations{rehearsed}
		if got := kindsOf(slices.Concat(failuresOf(migrations), withoutBackupDir(migrations))); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestWhichValuesNoMigrationReaches(t *testing.T) {
	oldKey := keyconfig.Key{Provider: keyconfig.AESCBC, Name: "old"}
	secrets := schema.GroupResource{Resource: "secrets"}
	widgets := schema.GroupResource{Group: "example.com", Resource: "widgets"}
	scope := assurance.Scope{Subjects: []assurance.Subject{{Resource: catalog.Resource{GVR: secrets.WithVersion("v1")}}}}
	for name, test := range map[string]struct {
		class etcd.Class
		want  []verdict.Kind
	}{
		"served":                   {class: etcd.Class{Resource: secrets, Key: oldKey}},
		"not served":               {class: etcd.Class{Resource: widgets, Key: oldKey}, want: []verdict.Kind{kindOutOfReach}},
		"not served, in plaintext": {class: etcd.Class{Resource: widgets, Key: keyconfig.Plaintext()}},
		"the server's own records": {class: etcd.Class{Records: "ranges", Key: oldKey}},
	} {
		summary := etcd.Summary{Sets: []etcd.ValueSet{{Class: test.class, Objects: 1}}}
		if got := kindsOf(stranded(summary, scope, (&state{Files: testFiles(t)}).file(finalFile))); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOnlyAMisspeltEntryStopsTheStart(t *testing.T) {
	for nearest, want := range map[string]int{"": 0, "secrets": 1} {
		unserved := assurance.UnservedEntry{Entry: schema.GroupResource{Resource: "secret"}, Nearest: nearest}
		if got := misspelt(assurance.Scope{Unserved: []assurance.UnservedEntry{unserved}}); len(got) != want {
			t.Errorf("with %q nearest: got %v", nearest, got)
		}
	}
}

func TestADoubtIsAskedAboutAgain(t *testing.T) {
	const failure verdict.Verdict = "an error"
	for name, test := range map[string]struct {
		answers []verdict.Verdict
		fails   bool
	}{
		"fine at once":    {answers: []verdict.Verdict{verdict.Fine}},
		"unsafe at once":  {answers: []verdict.Verdict{verdict.Unsafe}},
		"a doubt passes":  {answers: []verdict.Verdict{verdict.Unknown, verdict.Fine}},
		"an error passes": {answers: []verdict.Verdict{failure, verdict.Fine}},
		"a doubt stays":   {answers: []verdict.Verdict{verdict.Unknown, failure, verdict.Unknown}},
		"an error stays":  {answers: []verdict.Verdict{failure, failure, failure}, fails: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := &rotation{cluster: testCluster(nil)}
			began := time.Now()
			asked := 0
			err := r.untilKnown(t.Context(), func() (verdict.Verdict, error) {
				asked++
				if test.answers[asked-1] == failure {
					return verdict.Fine, errors.New("down")
				}
				return test.answers[asked-1], nil
			})
			pauses := int(time.Since(began) / attemptPause)
			if asked != len(test.answers) || pauses != asked-1 || (err != nil) != test.fails {
				t.Errorf("%s: asked %d times with %d pauses: %v", name, asked, pauses, err)
			}
		})
	}
}
