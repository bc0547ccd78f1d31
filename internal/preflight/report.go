// Package preflight tells, by reading alone, what needs migrating and what a new release of a CRD would break.
package preflight

import (
	"cmp"
	"maps"
	"slices"
)

// Verdict says whether a CRD can be applied.
type Verdict string

const (
	// Fine means that nothing was found against applying it.
	Fine Verdict = "Fine"
	// Unknown means that something could not be read.
	Unknown Verdict = "Unknown"
	// Unsafe means that it would be accepted, and objects would become invalid or lose fields.
	Unsafe Verdict = "Unsafe"
	// Blocked means that a migration must come first.
	Blocked Verdict = "Blocked"
	// Incompatible means that it would be refused, and that no migration can help.
	Incompatible Verdict = "Incompatible"
)

func (v Verdict) severity() int {
	return slices.Index([]Verdict{Fine, Unknown, Unsafe, Blocked, Incompatible}, v)
}

// Worse returns the more severe of two verdicts.
func Worse(a, b Verdict) Verdict {
	if b.severity() > a.severity() {
		return b
	}
	return a
}

// Reasons of a Finding.
const (
	ReasonStoredVersionRemoved  = "StoredVersionRemoved"
	ReasonStorageVersionRemoved = "StorageVersionRemoved"
	ReasonNoSharedVersion       = "NoSharedVersion"
	ReasonImmutableField        = "ImmutableField"
	ReasonInvalidSchema         = "InvalidSchema"
	ReasonConversionRemoved     = "ConversionRemoved"
	ReasonManagedFields         = "ManagedFields"
	ReasonInvalid               = "Invalid"
	ReasonPruned                = "Pruned"
	ReasonNotChecked            = "NotChecked"
)

// Report is the answer for one CRD.
type Report struct {
	Name      string
	Source    string
	Verdict   Verdict
	Installed bool
	Objects   int
	Command   string // The migration that lifts a Blocked verdict.
	Findings  []Finding
}

// Finding is one thing that would go wrong. It never holds an object's contents.
type Finding struct {
	Verdict  Verdict
	Reason   string
	Message  string
	Objects  int
	Examples []string // The first objects, as namespace/name.
}

const maxExamples = 50

func (r *Report) add(findings ...Finding) {
	for _, finding := range findings {
		r.Verdict = Worse(r.Verdict, finding.Verdict)
		r.Findings = append(r.Findings, finding)
	}
}

// problem is what objects have in common when they share a Finding.
type problem struct {
	verdict Verdict
	reason  string
	message string
}

// objectsByProblem holds the names of the objects that have each problem.
type objectsByProblem map[problem]map[string]bool

func (o objectsByProblem) add(p problem, object string) {
	if o[p] == nil {
		o[p] = map[string]bool{}
	}
	o[p][object] = true
}

func (o objectsByProblem) findings() []Finding {
	var findings []Finding
	for p, objects := range o {
		names := slices.Sorted(maps.Keys(objects))
		findings = append(findings, Finding{
			Verdict: p.verdict, Reason: p.reason, Message: p.message,
			Objects: len(names), Examples: names[:min(len(names), maxExamples)],
		})
	}
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(b.Verdict.severity()-a.Verdict.severity(), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Message, b.Message))
	})
	return findings
}
