package migrator

import (
	"cmp"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// reportChanges tells of objects that a successful run changed. It returns what to add to the result's message.
func reportChanges(request Request, reporter *reporter) (message string) {
	status := reporter.get()
	if status.PruningUnseen {
		reporter.warn("a write also drops fields that an object's own version no longer has. " +
			"Only etcd shows those (--etcd-servers), so they are not counted")
	}
	if request.DryRun {
		return ""
	}
	if status.Counts.Mutated > 0 {
		changed := "admission changed " + safetext.Counted(status.Counts.Mutated, "object")
		reporter.warn(changed + " during the write; see the findings")
		message += "; " + changed
	}
	if status.Counts.Pruned > 0 {
		reporter.warn(fmt.Sprintf("%s lost fields that the storage version lacks; see the findings. The originals are in %s",
			safetext.Counted(status.Counts.Pruned, "object"), status.Backup))
		message += "; " + safetext.Counted(status.Counts.Pruned, "object") + " lost values to pruning"
	}
	if status.Backup != "" {
		message += "; the originals are saved in " + status.Backup
	}
	return message
}

const kindOldVersionInUse verdict.Kind = FindingOldVersionInUse

// trimHeldBack returns why storedVersions must keep the old version although every object is migrated, or nil.
// Some managedFields still name it, and the trim would let in a release that makes every apply to those objects fail.
func trimHeldBack(status Status) error {
	inUse := verdict.Finding{
		Verdict: verdict.Blocked,
		Kind:    kindOldVersionInUse,
		Remedy: verdict.Remedy{
			Action: "Take such fields out of the manifests and apply them, in the storage version if they are within a list. " +
				"Then migrate again",
			Override: "spec.managedFields: Relabel",
		},
	}
	for _, report := range status.Findings {
		if report.Reason == FindingOldVersionInUse {
			inUse.Message = cmp.Or(inUse.Message, report.Message)
			inUse.Examples = append(inUse.Examples, report.key())
		}
	}
	if len(inUse.Examples) == 0 {
		return nil
	}
	return verdict.Gate{}.Pass("trim storedVersions", inUse)
}
