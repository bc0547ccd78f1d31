package migrator

import (
	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

const (
	// maxStaleRestarts is how often a migration starts over because the count found stale objects.
	maxStaleRestarts = 1
	// maxPassingDoubts is how often it starts over because servers came and went under it.
	maxPassingDoubts = 5
)

// restarts counts how often a migration has started over for the causes that must not make it do so for ever.
type restarts struct {
	forStaleObjects  int
	forPassingDoubts int
}

// ruling is what follows from a conclusion.
type ruling struct {
	// err is nil for a success, a startOver, or an *Error.
	err error
	// dropCheckpoint keeps a retry from skipping objects that the checkpoint wrongly calls done.
	dropCheckpoint bool
	failures       []ObjectReport
	// restarts includes the one that err asks for.
	restarts restarts
}

// rule decides whether a migration has succeeded, has failed or starts over.
func rule(conclusion assurance.Conclusion, least assurance.Level, before restarts) ruling {
	decided := ruling{restarts: before}
	refusal := assurance.Gate(least).Pass("report success", conclusion.BeforeSuccess(least)...)
	switch {
	case conclusion.Redo != "":
		decided.err = startOver(conclusion.Redo)
	case conclusion.Stale > 0 && before.forStaleObjects < maxStaleRestarts:
		decided.restarts.forStaleObjects++
		decided.err = startOver(safetext.Counted(conclusion.Stale, "object") + " remained stale afterwards")
	case conclusion.Stale > 0:
		decided.dropCheckpoint = true
		decided.failures = staleReports(conclusion.StaleObjects)
		decided.err = failf(ReasonStaleObjects, "%s remained stale after two passes: %s", safetext.Counted(conclusion.Stale, "object"), conclusion.Reason)
	case refusal != nil && conclusion.Passing && before.forPassingDoubts < maxPassingDoubts:
		decided.restarts.forPassingDoubts++
		decided.err = startOver(conclusion.Reason)
	case conclusion.Doubt.Kind == apiservers.KindCacheDiffers:
		decided.dropCheckpoint = true // The lists may have lacked objects.
		decided.err = refuse(ReasonAssuranceTooLow, refusal)
	case refusal != nil:
		decided.err = failf(ReasonAssuranceTooLow, "every object was written, but the assurance is %s and not %s: %s",
			conclusion.Level, least, refusal)
	}
	return decided
}

func staleReports(keys []string) []ObjectReport {
	var reports []ObjectReport
	for _, key := range keys[:min(len(keys), maxReports)] {
		reports = append(reports, newReport(key, FailureStale, "still under the old key or in the old version after it was written twice"))
	}
	return reports
}
