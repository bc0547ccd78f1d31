package check

import (
	"strings"

	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Report is the answer for one CRD.
type Report struct {
	Name      string
	Source    string
	Verdict   verdict.Verdict
	Installed bool
	Objects   int
	// Command is the migration that lifts a Blocked verdict, or ends a doubt about what is stored.
	Command  []string
	Findings []verdict.Finding
	// Remedies say what to do besides Command, each once.
	Remedies []string
	// RestsOn has the evidence and the assumptions behind the verdict.
	RestsOn []string
	Plan    plan.Plan
	// HelmNeedsUpgrade means that Helm would not apply the CRD, although the plan may be no more than that.
	HelmNeedsUpgrade bool
}

// Coverage says, for the record, what the reports have counted and how, and what they have not seen.
func Coverage(reports []Report) (seen, notSeen []string) {
	notSeen = []string{"admission, which was not tried"}
	for _, report := range reports {
		if report.Installed {
			counted := safetext.Counted(report.Objects, "object") + " of " + report.Name
			if len(report.RestsOn) > 0 {
				counted += ", from " + strings.Join(report.RestsOn, "; ")
			}
			seen = append(seen, counted)
		}
		for _, finding := range report.Findings {
			if finding.Verdict == verdict.Unknown || finding.Kind == plan.KindNotSeen || finding.Kind == plan.KindNotChecked {
				notSeen = append(notSeen, report.Name+": "+finding.Message)
			}
		}
	}
	return seen, notSeen
}

// restsOn says where the stored forms came from, and what was taken on trust.
func (in *inspection) restsOn(scanned bool) []string {
	if in.countOnly || in.objects.Count == 0 {
		return nil
	}
	var evidence []string
	if in.fromEtcd > 0 {
		evidence = append(evidence, "the objects as etcd holds them")
	}
	if in.fromEtcd < in.objects.Count {
		text := "the objects as the API serves them, and status.storedVersions for the versions in which they are stored. "
		if in.encrypted > 0 {
			evidence = append(evidence, text+"In etcd they are encrypted")
		} else {
			evidence = append(evidence, text+"etcd was not read (--etcd-servers)")
		}
	}
	switch {
	case !in.next.ConvertsByWebhook():
	case in.next.CanConvert():
		evidence = append(evidence, "the answers of the conversion webhook that is running now")
	case in.change.SameConversion():
		evidence = append(evidence, "the conversion webhook going on as it converts today. The new release's was not called (--call-webhook)")
	}
	if scanned {
		evidence = append(evidence, "managedFields and the API servers' request counters for who uses a version, "+
			"and every resource's ownerReferences and Helm's records")
	}
	return append(evidence, "admission letting the release and the objects through, which was not tried")
}
