package cli

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"k8s.io/client-go/tools/cache"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

func (r *migrationsResult) writeText(p *page) {
	if len(r.Migrations) == 0 {
		p.linef("Nothing to migrate.")
	} else {
		r.writeCounts(p)
	}
	var assurances, warnings, left grouped
	for _, m := range r.Migrations {
		if m.Assurance != "" {
			assurances.add(strings.TrimSuffix(string(m.Assurance)+": "+m.AssuranceMessage, ": "), m.label())
		}
		for _, warning := range m.Warnings {
			warnings.add("Warning: "+warning, m.label())
		}
	}
	for _, s := range r.Skipped {
		left.add("Left out: "+s.Why, s.Resource)
	}
	assurances.write(p, plain, len(r.Migrations))
	left.write(p, plain, -1)
	warnings.write(p, yellow, len(r.Migrations))
	for _, warning := range r.Warnings {
		p.coloredf(yellow, "Warning: %s", warning)
	}
	for _, m := range r.Migrations {
		if !m.DryRun && m.Counts.Relabelled > 0 {
			p.linef("%s: moved the managedFields of %s to the storage version", m.label(), counted(m.Counts.Relabelled, "object"))
		}
	}
	for _, m := range r.Migrations {
		m.writeFindings(p)
	}
	for _, m := range r.Migrations {
		m.writeTrouble(p)
	}
	if r.NextCommand != "" {
		p.blank()
		if slices.ContainsFunc(r.Migrations, func(m migration) bool { return m.Name != "" }) {
			p.linef("To follow the controller's work, run:")
		} else {
			p.linef("To carry on without redoing the finished work, run:")
		}
		p.command(r.NextCommand)
	}
}

func (r *migrationsResult) writeCounts(p *page) {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	var runs, dryRuns [][]string
	for _, m := range r.Migrations {
		c, outcome := m.Counts, string(m.Phase)
		if m.Reason == reasonInterrupted {
			outcome = m.Reason
		}
		if m.DryRun {
			dryRuns = append(dryRuns, []string{
				m.label(), outcome, number(c.Total), number(c.Current + c.Rewritten), number(c.Failed), number(c.Mutated), number(c.Pruned),
				number(c.Relabelled), cell(m.ExpectedGrowthBytes > 0, humanize.IBytes(uint64(max(m.ExpectedGrowthBytes, 0)))),
			})
		} else {
			runs = append(runs, []string{
				m.label(), outcome, number(c.Total), number(c.Rewritten), number(c.Current), number(c.Superseded), number(c.Deleted),
				number(c.Failed), cell(true, string(m.Assurance)),
			})
		}
	}
	first := "RESOURCE"
	if r.Migrations[0].Name != "" {
		first = "MIGRATION"
	}
	if len(runs) > 0 {
		p.table([]string{first, "RESULT", "TOTAL", "REWRITTEN", "CURRENT", "SUPERSEDED", "DELETED", "FAILED", "ASSURANCE"}, runs)
	}
	if len(dryRuns) > 0 {
		p.blank()
		p.table([]string{first, "RESULT", "TOTAL", "ACCEPTED", "REFUSED", "MUTATED", "PRUNED", "RELABELLED", "ETCD GROWTH"}, dryRuns)
		p.linef("A dry run writes nothing, and gives no assurance of what is stored.")
	}
}

// writeReports groups the objects of one reason by their message, which often differs only in the object's name.
func writeReports(p *page, reports []svmv1.ObjectReport, reason string) {
	var causes grouped
	for _, report := range reports {
		if report.Reason == reason {
			message := strings.ReplaceAll(report.Message, strconv.Quote(report.Name), `"..."`)
			causes.add(message, cache.NewObjectName(report.Namespace, report.Name).String())
		}
	}
	for _, message := range causes.texts {
		p.linef("  %s", message)
		p.linef("    %s", strings.Join(causes.names[message], ", "))
	}
}

func writeUnlisted(p *page, total int64, listed int) {
	if more := total - int64(listed); more > 0 {
		p.linef("  and %s not listed", counted(more, "more object"))
	}
}

func (m *migration) writeFindings(p *page) {
	for _, kind := range []struct {
		reason, did, would string
		count              int64
	}{
		{migrator.FindingMutated, "admission changed", "admission would change", m.Counts.Mutated},
		{migrator.FindingPruned, "", "conversion would drop fields of", m.Counts.Pruned},
		{migrator.FindingRelabelled, "", "would relabel the managedFields of", m.Counts.Relabelled},
	} {
		verb := kind.did
		if m.DryRun {
			verb = kind.would
		}
		if kind.count == 0 || verb == "" {
			continue
		}
		p.blank()
		p.linef("%s: %s %s", m.label(), verb, counted(kind.count, "object"))
		listed := slices.DeleteFunc(slices.Clone(m.Findings), func(f svmv1.ObjectReport) bool { return f.Reason != kind.reason })
		writeReports(p, listed, kind.reason)
		writeUnlisted(p, kind.count, len(listed))
	}
}

// writeTrouble says why a migration has not succeeded, and what to do next.
func (m *migration) writeTrouble(p *page) {
	if m.Phase == svmv1.PhaseSucceeded || m.Reason == reasonSubmitted || m.Reason == reasonInterrupted && len(m.Failures) == 0 {
		return
	}
	shade := yellow
	if m.Phase == svmv1.PhaseFailed {
		shade = red
	}
	p.blank()
	p.coloredf(shade, "%s: %s: %s", m.label(), m.Reason, m.Message)
	var reasons []string
	for _, failure := range m.Failures {
		if !slices.Contains(reasons, failure.Reason) {
			reasons = append(reasons, failure.Reason)
			writeReports(p, m.Failures, failure.Reason)
			p.linef("    Next: %s", cmp.Or(objectAdvice(failure.Reason), "remove the cause, then migrate again."))
		}
	}
	writeUnlisted(p, m.Counts.Failed, len(m.Failures))
	if advice := migrationAdvice(m.Reason); advice != "" {
		p.linef("  Next: %s", advice)
	}
	if m.Name != "" && m.Phase == svmv1.PhaseFailed {
		p.linef("  To try again without redoing the finished work, run:")
		p.command("kubectl svm retry " + m.Name)
	}
}
