package migrator

import "fmt"

// reportChanges tells of objects that a successful run changed. It returns what to add to the result's message.
func reportChanges(request Request, reporter *reporter) string {
	counts := reporter.get().Counts
	if counts.Mutated > 0 && !request.DryRun {
		reporter.warn(fmt.Sprintf("%d objects were changed by admission during the write; see the findings", counts.Mutated))
	}
	if status := reporter.get(); counts.Pruned > 0 && !request.DryRun {
		reporter.warn(fmt.Sprintf("%d objects lost fields that the storage version lacks; see the findings. Their originals are in %s", counts.Pruned, status.Backup))
	} else if status.PruningUnseen {
		reporter.warn("a write also drops fields that an object's own version no longer has. Only etcd shows those (--etcd-servers), so they are not counted")
	}
	return ""
}
