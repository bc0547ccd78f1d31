package check

import (
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// releaseOntoDeletion cannot be allowed: the release would go with the CRD, and may be what lets the deletion run.
func releaseOntoDeletion() plan.Problem {
	return plan.Problem{
		Verdict: verdict.Blocked,
		Kind:    plan.KindBeingDeleted,
		Message: plan.BeingDeleted,
		Remedy: "Install the release once the CRD is gone. " +
			"If the deletion hangs, kubectl svm repair --allow-deletion saves what it can and lets it run",
		Unmendable: true,
	}
}

// notSaved names the objects that a deletion would take with no copy.
func notSaved(unread []string, withEtcd bool) []verdict.Finding {
	if len(unread) == 0 {
		return nil
	}
	problem := plan.Problem{
		Verdict: verdict.Unsafe,
		Kind:    plan.KindNotSaved,
		Message: "some objects cannot be read, and would be deleted with no copy",
		Remedy:  "Add --etcd-servers, which saves them as they are stored",
	}
	if withEtcd {
		problem.Remedy = "They are encrypted: take a snapshot of etcd, and keep its key"
	}
	return []verdict.Finding{problem.FindingAbout(plan.AffectedOf(unread))}
}
