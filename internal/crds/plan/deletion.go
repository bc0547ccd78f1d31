package plan

import (
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// BeingDeleted begins each message about a CRD's pending deletion.
const BeingDeleted = "the CRD is being deleted, and every object goes as soon as the API server can list them"

// Deletion returns the finding that a change of a CRD must pass if that is being deleted: mending it lets the deletion run.
func Deletion(live *crdmodel.CRD) []verdict.Finding {
	if live == nil || live.DeletionTimestamp == nil {
		return nil
	}
	deletion := Problem{
		Verdict: verdict.Unsafe,
		Kind:    KindBeingDeleted,
		Message: BeingDeleted + ". This repair lets that happen",
		Remedy:  "A deletion cannot be called off, so first copy out what you need, or take a snapshot of etcd",
	}
	return []verdict.Finding{deletion.Finding()}
}
