package dangling

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/svm-controller/svm-controller/internal/crds/apply"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// The reasons of the Events on a CRD.
const (
	reasonMoved    = "ReferencesMoved"
	reasonDangling = "DanglingReferences"
	reasonPolicies = "DanglingAdmissionRules"
	reasonNotSeen  = "ReferencesNotSeen"
)

// maxCauses leaves room for the command within an Event's 1,024 bytes.
const maxCauses = 600

type event struct{ kind, reason, message string }

// eventsOf tells only a CRD that has changed of what a scan missed: at the start, that would be said of every CRD.
func eventsOf(crd string, result apply.Mended, changed bool, backup string) []event {
	var events []event
	mended := result.ByCRD[crd]
	warn := func(reason, what string, causes []verdict.Finding, next string) {
		var texts []string
		for _, cause := range causes {
			texts = append(texts, cause.Cause())
		}
		message := what + safetext.Clip(strings.Join(texts, "; "), maxCauses) + ". " + next
		events = append(events, event{kind: corev1.EventTypeWarning, reason: reason, message: message})
	}
	if mended.Children+mended.Records > 0 {
		events = append(events, event{kind: corev1.EventTypeNormal, reason: reasonMoved, message: describeMoves(mended, backup)})
	}
	if len(mended.Left) > 0 {
		what := "a version that is not served is still named by " + safetext.Counted(len(mended.Left), "object") + ": "
		warn(reasonDangling, what, byCause(mended.Left), "Run: kubectl svm repair "+crd)
	}
	if len(mended.Policies) > 0 {
		warn(reasonPolicies, "", mended.Policies, "Only its owner can change that. Run: kubectl svm status")
	}
	if changed && len(result.Missed) > 0 {
		warn(reasonNotSeen, "", result.Missed, "As a user who can read those, run: kubectl svm repair "+crd)
	}
	return events
}

func describeMoves(mended apply.MendedCRD, backup string) string {
	var moves []string
	if mended.Children > 0 {
		moves = append(moves, "the ownerReferences of "+safetext.Counted(mended.Children, "object"))
	}
	if mended.Records > 0 {
		moves = append(moves, fmt.Sprintf("%s of Helm, whose originals are the %s", safetext.Counted(mended.Records, "record"), backup))
	}
	return "moved to a version that is served: " + strings.Join(moves, ", and ")
}

// byCause returns each cause once, with its holders.
func byCause(left map[references.Holder][]verdict.Finding) []verdict.Finding {
	problems := plan.Problems{}
	byName := func(a, b references.Holder) int { return cmp.Compare(a.String(), b.String()) }
	for _, holder := range slices.SortedFunc(maps.Keys(left), byName) {
		for _, finding := range left[holder] {
			problems.Add(holder.String(), plan.Problem{Verdict: finding.Verdict, Kind: finding.Kind, Message: finding.Message})
		}
	}
	return problems.Findings()
}
