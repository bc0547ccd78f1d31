// Package preflight tells, without changing anything, what needs migrating and what a new release of a CRD would break.
package preflight

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Verdict says whether a CRD can be applied.
type Verdict string

const (
	// Fine means that the server would accept it, and that every object was followed through it unharmed.
	Fine Verdict = "Fine"
	// Unknown means that something could not be seen.
	Unknown Verdict = "Unknown"
	// Unsafe means that it would be accepted, and objects would become invalid, lose fields or refuse applies.
	Unsafe Verdict = "Unsafe"
	// Blocked means that a migration, or the steps of the Plan, must come first.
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
	ReasonInvalidCRD            = "InvalidCRD"
	ReasonWebhookNotTried       = "WebhookNotTried"
	ReasonStoredVersionsInDoubt = "StoredVersionsInDoubt"
	ReasonConversionRemoved     = "ConversionRemoved"
	ReasonManagedFields         = "ManagedFields"
	ReasonInvalid               = "Invalid"
	ReasonPruned                = "Pruned"
	ReasonNotChecked            = "NotChecked"
	ReasonClientsInUse          = "ClientsInUse"
	ReasonOwnerReferences       = "OwnerReferences"
	ReasonHelmRecords           = "HelmRecords"
	ReasonNotSeen               = "NotSeen"
)

// Report is the answer for one CRD.
type Report struct {
	Name      string
	Source    string
	Verdict   Verdict
	Installed bool
	Objects   int
	Command   string // The migration that lifts a Blocked verdict, or ends a doubt about what is stored.
	Findings  []Finding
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
			if f.Verdict == Unknown || f.Reason == ReasonNotSeen || f.Reason == ReasonNotChecked {
				notSeen = append(notSeen, r.Name+": "+f.Message)
			}
		}
	}
	return seen, notSeen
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

// problem is what objects have in common when they share a Finding.
type problem struct {
	verdict Verdict
	reason  string
	message string
	remedy  string
	// migrate means that a migration, before the release, ends it.
	migrate bool
	// onlyForApply means that upgrade, which replaces the whole spec, does not meet it.
	onlyForApply       bool
	webhookUnreachable bool
}

// affected counts objects, and keeps the first names.
type affected struct {
	count int
	names []string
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

// sorted returns the worst first and, among equals, those of the CRD as a whole.
func (o objectsByProblem) sorted() []problem {
	return slices.SortedFunc(maps.Keys(o), func(a, b problem) int {
		return cmp.Or(b.verdict.severity()-a.verdict.severity(), min(o[a].count, 1)-min(o[b].count, 1),
			cmp.Compare(a.reason, b.reason), cmp.Compare(a.message, b.message))
	})
}
