package printer

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/safetext"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// writeReports groups the objects of one reason by their message, which often differs only in the object's name.
func writeReports(p *Page, reports []svmv1.ObjectReport, reason string) {
	var causes Grouped
	for _, report := range reports {
		if report.Reason == reason {
			message := strings.ReplaceAll(report.Message, strconv.Quote(report.Name), `"..."`)
			causes.Add(message, cache.NewObjectName(report.Namespace, report.Name).String())
		}
	}
	for _, message := range causes.Texts {
		p.Linef("  %s", message)
		p.Linef("    %s", p.Names(causes.Names[message]))
	}
}

func writeUnlisted(p *Page, total int64, listed int) {
	if more := total - int64(listed); more > 0 {
		p.Linef("  and %s not listed", safetext.Counted(more, "more object"))
	}
}

func (m *Migration) writeFindings(p *Page) {
	kinds := []struct {
		reason string
		// did and would are for a run and for a dry run. Without one, the kind is not listed here.
		did, would string
		count      int64
	}{
		{reason: migrator.FindingMutated, did: "admission changed", would: "admission would change", count: m.Counts.Mutated},
		{
			reason: migrator.FindingPruned,
			did:    "conversion dropped fields of",
			would:  "conversion would drop fields of",
			count:  m.Counts.Pruned,
		},
		{reason: migrator.FindingRelabelled, would: "would relabel the managedFields of", count: m.Counts.Relabelled},
	}
	for _, kind := range kinds {
		verb := kind.did
		if m.DryRun {
			verb = kind.would
		}
		if kind.count == 0 || verb == "" {
			continue
		}
		p.Blank()
		p.Linef("%s: %s %s", m.label(), verb, safetext.Counted(kind.count, "object"))
		listed := slices.DeleteFunc(slices.Clone(m.Findings), func(f svmv1.ObjectReport) bool { return f.Reason != kind.reason })
		writeReports(p, listed, kind.reason)
		writeUnlisted(p, kind.count, len(listed))
	}
	if slices.ContainsFunc(m.Findings, func(f svmv1.ObjectReport) bool { return f.Reason == migrator.FindingOldVersionInUse }) {
		p.Blank()
		p.Linef("%s: managedFields stay on an old version, which holds back the trim of storedVersions", m.label())
		writeReports(p, m.Findings, migrator.FindingOldVersionInUse)
	}
}

// writeTrouble says why a migration has not succeeded, and what to do next.
func (m *Migration) writeTrouble(p *Page) {
	onlyInterrupted := m.Reason == migrate.ReasonInterrupted && len(m.Failures) == 0
	if m.Phase == svmv1.PhaseSucceeded || m.Reason == migrate.ReasonSubmitted || onlyInterrupted {
		return
	}
	shade := Yellow
	if m.Phase == svmv1.PhaseFailed {
		shade = Red
	}
	p.Blank()
	message := m.Message
	if len(m.Failures) > 0 { // Their causes follow.
		message = strings.TrimSuffix(message, ": "+m.Failures[0].Message)
	}
	p.Coloredf(shade, "%s: %s: %s", m.label(), m.Reason, message)
	var reasons, advised []string
	for _, failure := range m.Failures {
		if slices.Contains(reasons, failure.Reason) {
			continue
		}
		reasons = append(reasons, failure.Reason)
		writeReports(p, m.Failures, failure.Reason)
		advice := objectAdvice(p, failure.Reason)
		if advice != "" && !slices.Contains(advised, advice) {
			advised = append(advised, advice)
			p.Linef("    Next: %s", advice)
		}
	}
	writeUnlisted(p, m.Counts.Failed, len(m.Failures))
	if advice := migrationAdvice(p, m.Reason); advice != "" {
		p.Linef("  Next: %s", advice)
	}
	if m.Name != "" && m.Phase == svmv1.PhaseFailed {
		p.Linef("  To try again without redoing the finished work, run:")
		p.Command(p.CommandLine("retry", m.Name))
	}
}
