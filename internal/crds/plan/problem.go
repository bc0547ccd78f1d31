package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Problem is what the objects of one verdict.Finding have in common, with what the planner must know of it.
// Unlike a finding, it can be the key under which those objects are counted.
type Problem struct {
	Verdict verdict.Verdict
	Kind    verdict.Kind
	Message string
	// Field is as in verdict.Finding.
	Field   string
	Remedy  string
	Command Command
	// Subject is the field or the rule that it is about. Of an object's problems with one kind and subject, only the first is told.
	Subject string
	// NeedsMigration means that a migration, before the release, ends it.
	NeedsMigration bool
	// OnlyForApply means that the usual install meets it, and that upgrade, which replaces the whole spec, does not.
	OnlyForApply bool
	// UntilInstalled means that it lasts from the removal of a version until the rest of the release is installed.
	// So upgrade meets it whatever the verdict, and --prepare does not.
	UntilInstalled bool
	// WebhookUnreachable means that a conversion webhook was called, and gave no answer.
	WebhookUnreachable bool
	// Unmendable means that no step of a plan ends it, and that nobody can allow it.
	Unmendable bool
	// Past means that it is about an earlier write, which does not show that its client still runs.
	Past bool
	// Guessed means that only a call to the conversion webhook could confirm it.
	Guessed bool
	// WrongTypeAt is the field whose value has the wrong type, if that is the problem.
	WrongTypeAt string
	// RequiredAt is the field that must have a value, if that is the problem.
	RequiredAt string
}

// Command is a verdict.Remedy's, in a form that can be compared.
type Command string

// No argument of a process can have this.
const endOfArgument = "\x00"

// NewCommand takes the arguments.
func NewCommand(args ...string) Command { return Command(strings.Join(args, endOfArgument)) }

func (c Command) args() []string {
	if c == "" {
		return nil
	}
	return strings.Split(string(c), endOfArgument)
}

// Finding is for a problem of the CRD as a whole.
func (p Problem) Finding() verdict.Finding { return p.FindingAbout(Affected{}) }

// FindingAbout adds the objects, and the flag that allows the problem, if there is one.
func (p Problem) FindingAbout(objects Affected) verdict.Finding {
	remedy := verdict.Remedy{Action: p.Remedy, Command: p.Command.args()}
	if p.Verdict != verdict.Fine {
		remedy.Action = cmp.Or(p.Remedy, usualRemedy(p.Kind))
		if !p.Unmendable {
			remedy.Override = overrideFor(p.Kind)
		}
	}
	return verdict.Finding{
		Verdict:  p.Verdict,
		Kind:     p.Kind,
		Message:  p.Message,
		Field:    p.Field,
		Objects:  objects.Count,
		Examples: objects.Names,
		Remedy:   remedy,
	}
}

const maxExamples = 50

// Affected counts objects, and keeps the first names.
type Affected struct {
	Count int
	Names []string
}

// AffectedOf counts these objects.
func AffectedOf(names []string) Affected {
	return Affected{Count: len(names), Names: names[:min(len(names), maxExamples)]}
}

// Add counts one more object.
func (a *Affected) Add(name string) {
	a.Count++
	if a.Count <= maxExamples {
		a.Names = append(a.Names, name)
	}
}

// Problems has the objects of each problem, and none for a problem of the CRD as a whole.
type Problems map[Problem]Affected

// Add takes all the problems of one object.
func (all Problems) Add(name string, problems ...Problem) {
	for problem := range sets.New(problems...) {
		objects := all[problem]
		objects.Add(name)
		all[problem] = objects
	}
}

// AddOfCRD takes problems of the CRD as a whole.
func (all Problems) AddOfCRD(problems ...Problem) {
	for _, problem := range problems {
		all[problem] = Affected{}
	}
}

// Edit changes each problem. It must not make two the same.
func (all Problems) Edit(edit func(*Problem)) {
	for _, problem := range all.Sorted() {
		objects := all[problem]
		delete(all, problem)
		edit(&problem)
		all[problem] = objects
	}
}

// Any reports whether some problem matches.
func (all Problems) Any(matches func(Problem) bool) bool {
	for problem := range all {
		if matches(problem) {
			return true
		}
	}
	return false
}

// Findings returns them in the order of Sorted.
func (all Problems) Findings() []verdict.Finding {
	var findings []verdict.Finding
	for _, problem := range all.Sorted() {
		findings = append(findings, problem.FindingAbout(all[problem]))
	}
	return findings
}

// Sorted returns the worst first and, among equals, those of the CRD as a whole.
func (all Problems) Sorted() []Problem {
	return slices.SortedFunc(maps.Keys(all), func(a, b Problem) int {
		return cmp.Or(
			verdict.WorseFirst(a.Verdict, b.Verdict),
			cmp.Compare(min(all[a].Count, 1), min(all[b].Count, 1)),
			cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Message, b.Message),
		)
	})
}
