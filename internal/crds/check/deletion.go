package check

import (
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const beingDeleted = "the CRD is being deleted, and every object goes as soon as the API server can list them"

// Deletion returns the finding that a change of a CRD must pass if that is being deleted: mending it lets the deletion run.
func Deletion(live *CRD) []verdict.Finding {
	if live == nil || live.DeletionTimestamp == nil {
		return nil
	}
	deletion := problem{
		verdict: verdict.Unsafe,
		reason:  ReasonBeingDeleted,
		message: beingDeleted + ". This repair lets that happen",
		remedy:  "A deletion cannot be called off, so first copy out what you need, or take a snapshot of etcd",
	}
	return []verdict.Finding{deletion.finding(affected{})}
}

// releaseOntoDeletion cannot be allowed: the release would go with the CRD, and may be what lets the deletion run.
func releaseOntoDeletion() problem {
	return problem{
		verdict:    verdict.Blocked,
		reason:     ReasonBeingDeleted,
		message:    beingDeleted,
		remedy:     "Install the release once the CRD is gone. If the deletion hangs, kubectl svm repair --allow-deletion saves what it can and lets it run",
		unmendable: true,
	}
}

// notSaved names the objects that a deletion would take with no copy.
func notSaved(unread []string, withEtcd bool) []verdict.Finding {
	if len(unread) == 0 {
		return nil
	}
	p := problem{
		verdict: verdict.Unsafe,
		reason:  ReasonNotSaved,
		message: "some objects cannot be read, and would be deleted with no copy",
		remedy:  "Add --etcd-servers, which saves them as they are stored",
	}
	if withEtcd {
		p.remedy = "They are encrypted: take a snapshot of etcd, and keep its key"
	}
	return []verdict.Finding{p.finding(affectedBy(unread))}
}
