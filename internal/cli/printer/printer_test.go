package printer

import (
	"strings"
	"testing"
	"time"

	"github.com/mattn/go-runewidth"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/golden"
)

// hostile would retitle a terminal, clear it, forge a line and reverse what follows.
const hostile = "frozen\x1b]0;x\a\u009b2J\nSucceeded\u202e"

func sampleMigration(resource string, phase svmv1.Phase, reason string, counts svmv1.Counts) migrate.Migration {
	m := migrate.Migration{Resource: resource, Reason: reason}
	m.Phase, m.Counts = phase, counts
	return m
}

func sampleResults() map[string]Migrations {
	done := sampleMigration("secrets", svmv1.PhaseSucceeded, svmv1.ReasonMigrated, svmv1.Counts{Total: 300, Rewritten: 290, Current: 7, Superseded: 2, Deleted: 1})
	done.Assurance, done.AssuranceMessage, done.Warnings = svmv1.AssuranceAgreed, "2 API servers write the same key", []string{hostile}
	failed := sampleMigration("widgets.example.com", svmv1.PhaseFailed, svmv1.ReasonObjectsFailed, svmv1.Counts{Total: 70, Rewritten: 10, Failed: 60})
	failed.Message, failed.Failures = "60 objects could not be written", []svmv1.ObjectReport{
		{Namespace: "a", Name: "one", Reason: "Invalid", Message: `widgets "one" is ` + hostile},
		{Namespace: "gone", Name: "two", Reason: "NamespaceGone", Message: "its namespace no longer exists"},
		{Namespace: "b", Name: "three", Reason: "Invalid", Message: `widgets "three" is ` + hostile},
	}
	stopped := sampleMigration("configmaps", svmv1.PhaseSuspended, migrate.ReasonInterrupted, svmv1.Counts{Total: 9, Rewritten: 4})
	trial := sampleMigration("widgets.example.com", svmv1.PhaseSucceeded, svmv1.ReasonDryRunPassed, svmv1.Counts{Total: 5, Current: 5, Mutated: 1, Pruned: 2})
	trial.Spec.DryRun, trial.ExpectedGrowthBytes, trial.Findings = true, 5<<10, []svmv1.ObjectReport{
		{Name: "one", Reason: "Mutated", Message: "spec.size"}, {Name: "two", Reason: "Pruned", Message: "spec.color"},
	}
	submitted := failed
	submitted.Name, submitted.Progress, submitted.Failures = "widgets-x7k2p", "70/70", nil
	left := selection.Result{Skipped: []selection.Skipped{{Resource: "bindings", Why: "not stored"}, {Resource: "tokenreviews", Why: "not stored"}}}
	return map[string]Migrations{
		"migrate": NewMigrations(left).With(migrate.Migrations{done, failed, stopped}, "kubectl svm migrate --all --resume=saved.json"),
		"dry-run": Migrations{}.With(migrate.Migrations{trial}, ""),
		"wait":    Migrations{}.With(migrate.Migrations{submitted}, ""),
	}
}

func TestMigrationsMatchTheGoldenFiles(t *testing.T) {
	for name, r := range sampleResults() {
		streams, _, out, _ := genericiooptions.NewTestIOStreams()
		for _, format := range []string{"", "json"} {
			if err := (Printer{IOStreams: streams, Getenv: func(string) string { return "" }}).Print(format, r); err != nil {
				t.Fatal(err)
			}
		}
		golden.Expect(t, name, out.String())
	}
}

func TestNarrowTerminal(t *testing.T) {
	p := &Page{width: 90}
	sampleResults()["dry-run"].WriteText(p)
	p.width = 48
	p.Blank()
	sampleResults()["migrate"].WriteText(p)
	golden.Expect(t, "migrate-narrow", p.text.String())
}

func TestProgress(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC))
	b := &display{Printer: Printer{Clock: clock}, rows: make([]row, 4)}
	writing := sampleMigration("secrets", svmv1.PhaseRunning, svmv1.ReasonRewriting, svmv1.Counts{Total: 10000, Rewritten: 1000})
	waiting := sampleMigration("widgets.example.com", svmv1.PhaseRunning, svmv1.ReasonOutage, svmv1.Counts{})
	waiting.Message = hostile
	b.update(0, writing)
	b.update(1, waiting)
	b.update(2, sampleMigration("pods", svmv1.PhaseSucceeded, svmv1.ReasonMigrated, svmv1.Counts{Total: 3, Current: 3}))
	b.update(3, sampleMigration("nodes", svmv1.PhaseRunning, svmv1.ReasonQueued, svmv1.Counts{}))
	text := b.plainLines()
	if again := b.plainLines(); again != "" {
		t.Errorf("no time has passed, and yet: %s", again)
	}
	clock.Step(plainInterval)
	writing.Counts.Rewritten, writing.EstimatedCompletionTime = 4000, new(metav1.NewTime(clock.Now().Add(10*time.Second)))
	b.update(0, writing)
	text += b.plainLines()

	for _, size := range [][2]int{{100, 24}, {40, 24}, {80, 4}, {2, 1}} {
		lines := b.frame(&Page{width: size[0], height: size[1]})
		for _, line := range lines {
			if runewidth.StringWidth(line) >= size[0] {
				t.Errorf("%q would wrap at %d columns", line, size[0])
			}
		}
		text += "\n" + strings.Join(lines, "\n") + "\n"
	}
	golden.Expect(t, "progress", text)
}
