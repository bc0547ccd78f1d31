// Package check tells, without changing anything, what needs migrating and what a new release of a CRD would break.
package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Report is the answer for one CRD.
type Report struct {
	Name      string
	Source    string
	Verdict   verdict.Verdict
	Installed bool
	Objects   int
	Command   []string // The migration that lifts a Blocked verdict, or ends a doubt about what is stored.
	Findings  []verdict.Finding
	Remedies  []string // What to do besides Command, each once.
	RestsOn   []string // The evidence and the assumptions behind the verdict.
	Plan      Plan
}

// Coverage says, for the record, what the reports have counted and how, and what they have not seen.
func Coverage(reports []Report) (seen, notSeen []string) {
	notSeen = []string{"admission, which was not tried"}
	for _, r := range reports {
		if r.Installed {
			seen = append(seen, strings.TrimSuffix(fmt.Sprintf("%s of %s, from %s", counted(r.Objects, "object"), r.Name, strings.Join(r.RestsOn, "; ")), ", from "))
		}
		for _, f := range r.Findings {
			if f.Verdict == verdict.Unknown || f.Kind == ReasonNotSeen || f.Kind == ReasonNotChecked {
				notSeen = append(notSeen, r.Name+": "+f.Message)
			}
		}
	}
	return seen, notSeen
}

const maxExamples = 50

// problem is what objects have in common when they share a Finding.
type problem struct {
	verdict verdict.Verdict
	reason  verdict.Kind
	message string
	remedy  string
	// migrate means that a migration, before the release, ends it.
	migrate bool
	// onlyForApply means that upgrade, which replaces the whole spec, does not meet it.
	onlyForApply       bool
	webhookUnreachable bool
	// unmendable means that no step of a plan ends it, and that nobody can allow it.
	unmendable bool
	// past means that it is about an earlier write, which does not show that its client still runs.
	past bool
	// guessed means that only a call to the conversion webhook could confirm it.
	guessed bool
	// field is the one whose value has the wrong type, if that is the problem.
	field string
}

func (p problem) finding(objects affected) verdict.Finding {
	remedy := verdict.Remedy{Action: p.remedy}
	if !p.unmendable && p.verdict != verdict.Fine {
		remedy.Override = overrideFor(p.reason)
	}
	if remedy.Action == "" && p.verdict != verdict.Fine {
		remedy.Action = usualRemedy(p.reason)
	}
	return verdict.Finding{Verdict: p.verdict, Kind: p.reason, Message: p.message, Objects: objects.count, Examples: objects.names, Remedy: remedy}
}

func usualRemedy(kind verdict.Kind) string {
	switch kind {
	case ReasonPruned, ReasonInvalid:
		return "Move or correct those values first"
	case ReasonOwnershipLost:
		return "Have that manager apply its objects in the storage version, now or afterwards"
	}
	return ""
}

// affected counts objects, and keeps the first names.
type affected struct {
	count int
	names []string
}

func affectedBy(names []string) affected {
	return affected{count: len(names), names: names[:min(len(names), maxExamples)]}
}

func (a *affected) add(name string) {
	if a.count++; a.count <= maxExamples {
		a.names = append(a.names, name)
	}
}

// objectsByProblem has no objects for a problem of the CRD as a whole.
type objectsByProblem map[problem]affected

// add takes all the problems of one object.
func (o objectsByProblem) add(name string, problems []problem) {
	for p := range sets.New(problems...) {
		objects := o[p]
		objects.add(name)
		o[p] = objects
	}
}

func (o objectsByProblem) addAll(other objectsByProblem) { maps.Copy(o, other) }

func (o objectsByProblem) findings() (findings []verdict.Finding) {
	for _, p := range o.sorted() {
		findings = append(findings, p.finding(o[p]))
	}
	return findings
}

func worseFirst(a, b verdict.Verdict) int {
	switch {
	case a == b:
		return 0
	case verdict.Worse(a, b) == a:
		return -1
	}
	return 1
}

// sorted returns the worst first and, among equals, those of the CRD as a whole.
func (o objectsByProblem) sorted() []problem {
	return slices.SortedFunc(maps.Keys(o), func(a, b problem) int {
		return cmp.Or(worseFirst(a.verdict, b.verdict), min(o[a].count, 1)-min(o[b].count, 1),
			cmp.Compare(a.reason, b.reason), cmp.Compare(a.message, b.message))
	})
}
