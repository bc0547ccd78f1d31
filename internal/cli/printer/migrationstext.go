package printer

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/safetext"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func (r Migrations) WriteText(p *Page) {
	r.writeAnswer(p)
	r.writeDetails(p)
	if r.NextCommand == "" {
		return
	}
	p.Blank()
	if slices.ContainsFunc(r.Migrations, func(m Migration) bool { return m.Name != "" }) {
		p.Linef("To follow the controller's work, run:")
	} else {
		p.Linef("To carry on without redoing the finished work, run:")
	}
	p.Command(r.NextCommand)
}

// WriteAsPart is for a command whose own answer comes first.
func (r Migrations) WriteAsPart(p *Page) {
	if len(r.Migrations) == 0 {
		return
	}
	if done := r.where(succeeded); len(done.Migrations) > 0 && !done.Migrations[0].DryRun {
		p.Linef("Migrated %s.", done.describeObjects(p))
	}
	r.writeDetails(p)
}

func succeeded(m Migration) bool { return m.Phase == svmv1.PhaseSucceeded }

func (r Migrations) where(matches func(Migration) bool) (found Migrations) {
	for _, m := range r.Migrations {
		if matches(m) {
			found.Migrations = append(found.Migrations, m)
		}
	}
	return found
}

func (r Migrations) labels() (labels []string) {
	for _, m := range r.Migrations {
		labels = append(labels, m.label())
	}
	return labels
}

func (r Migrations) writeAnswer(p *Page) {
	failed := r.where(func(m Migration) bool { return m.Phase == svmv1.PhaseFailed })
	unfinished := r.where(func(m Migration) bool { return !m.Phase.Finished() })
	submitted := r.where(func(m Migration) bool { return m.Reason == migrate.ReasonSubmitted })
	interrupted := r.where(func(m Migration) bool { return m.Reason == migrate.ReasonInterrupted })
	dryRuns := r.where(func(m Migration) bool { return m.DryRun })
	done := r.where(succeeded)
	switch {
	case len(r.Migrations) == 0:
		p.Linef("Nothing to migrate.")
		return
	case len(failed.Migrations) > 0:
		p.Coloredf(Red, "Failed: %s.", p.Names(failed.labels()))
	case len(interrupted.Migrations) > 0:
		p.Coloredf(Yellow, "Interrupted: %s.", p.Names(unfinished.labels()))
	case len(submitted.Migrations) == len(r.Migrations):
		p.Linef("Submitted: %s.", p.Names(r.labels()))
	case len(unfinished.Migrations) > 0:
		p.Coloredf(Yellow, "Not finished: %s.", p.Names(unfinished.labels()))
	}
	switch {
	case len(done.Migrations) == 0:
	case len(dryRuns.Migrations) > 0:
		p.Coloredf(Green, "Succeeded: %s.", p.Names(done.labels()))
	default:
		p.Coloredf(Green, "Succeeded: migrated %s.", done.describeObjects(p))
	}
	if len(dryRuns.Migrations) > 0 {
		p.Linef("A dry run writes nothing, and gives no assurance of what is stored.")
	}
}

// describeObjects returns, for example, "12 objects of secrets (10 rewritten, 2 already current)".
func (r Migrations) describeObjects(p *Page) string {
	var sum svmv1.Counts
	var resources []string
	for _, m := range r.Migrations {
		sum.Total += m.Counts.Total
		sum.Rewritten += m.Counts.Rewritten
		sum.Current += m.Counts.Current
		sum.Superseded += m.Counts.Superseded
		sum.Deleted += m.Counts.Deleted
		if !slices.Contains(resources, m.Resource) {
			resources = append(resources, m.Resource)
		}
	}
	what := p.Names(resources)
	if len(resources) > fewRows && !p.Verbose {
		what = safetext.Counted(len(resources), "resource")
	}
	outcomes := []string{fmt.Sprintf("%d rewritten", sum.Rewritten)}
	add := func(count int64, outcome string) {
		if count > 0 {
			outcomes = append(outcomes, fmt.Sprintf("%d %s", count, outcome))
		}
	}
	add(sum.Current, "already current")
	add(sum.Superseded, "written by other clients")
	add(sum.Deleted, "deleted meanwhile")
	return fmt.Sprintf("%s of %s (%s)", safetext.Counted(sum.Total, "object"), what, strings.Join(outcomes, ", "))
}

// writeDetails goes from the worst to the least.
func (r Migrations) writeDetails(p *Page) {
	r.writeAssurance(p)
	for _, m := range r.Migrations {
		m.writeTrouble(p)
	}
	for _, m := range r.Migrations {
		m.writeFindings(p)
	}
	if len(r.Migrations) > 0 {
		r.writeCounts(p)
	}
	var warnings, left Grouped
	for _, m := range r.Migrations {
		for _, warning := range m.Warnings {
			warnings.Add("Warning: "+warning, m.label())
		}
	}
	for _, s := range r.Skipped {
		left.Add(s.Why, s.Resource)
	}
	p.Blank()
	warnings.write(p, Yellow, len(r.Migrations))
	p.Warnings(r.Warnings...)
	for _, why := range left.Texts {
		p.Linef("Left out %s: %s.", p.Names(left.Names[why]), why)
	}
	for _, m := range r.Migrations {
		if !m.DryRun && m.Counts.Relabelled > 0 {
			p.Linef("%s: moved the managedFields of %s to the storage version.", m.label(), safetext.Counted(m.Counts.Relabelled, "object"))
		}
	}
}

// writeAssurance has one line for a level whose migrations differ in their messages. Assumed is a doubt, so its causes all stand.
func (r Migrations) writeAssurance(p *Page) {
	for _, level := range []svmv1.Assurance{svmv1.AssuranceAssumed, svmv1.AssuranceAgreed, svmv1.AssuranceVerified} {
		reached := r.where(func(m Migration) bool { return m.Assurance == level })
		var messages Grouped
		for _, m := range reached.Migrations {
			messages.Add(fmt.Sprintf("Assurance: %s. %s", level, Sentence(m.AssuranceMessage)), m.label())
		}
		switch {
		case len(messages.Texts) <= 1 || p.Verbose || level == svmv1.AssuranceAssumed:
			messages.write(p, plain, len(r.Migrations))
		case len(reached.Migrations) == len(r.Migrations):
			p.Linef("Assurance: %s.", level)
		default:
			p.Linef("Assurance: %s, for %s.", level, p.Names(reached.labels()))
		}
	}
}

// writeCounts leaves out what has simply succeeded, or has yet to begin, since the answer has summed that up.
func (r Migrations) writeCounts(p *Page) {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	var runs, dryRuns [][]string
	for _, m := range r.Migrations {
		c := m.Counts
		allFine := m.Phase == svmv1.PhaseSucceeded && (!m.DryRun || c.Total == 0)
		if !p.Verbose && (allFine || m.Reason == migrate.ReasonSubmitted) {
			continue
		}
		outcome := string(m.Phase)
		growth := None
		if m.ExpectedGrowthBytes > 0 {
			growth = humanize.IBytes(uint64(m.ExpectedGrowthBytes))
		}
		if m.Reason == migrate.ReasonInterrupted {
			outcome = m.Reason
		}
		if m.DryRun {
			dryRuns = append(dryRuns, []string{
				m.label(), outcome, number(c.Total), number(c.Current + c.Rewritten), number(c.Failed), number(c.Mutated), m.pruned(),
				number(c.Relabelled), growth,
			})
		} else {
			runs = append(runs, []string{
				m.label(), outcome, number(c.Total), number(c.Rewritten), number(c.Current), number(c.Superseded), number(c.Deleted),
				number(c.Failed), OrNone(string(m.Assurance)),
			})
		}
	}
	first := "RESOURCE"
	if r.Migrations[0].Name != "" {
		first = "MIGRATION"
	}
	if len(runs) > 0 {
		p.Blank()
		p.Table([]string{first, "RESULT", "TOTAL", "REWRITTEN", "CURRENT", "SUPERSEDED", "DELETED", "FAILED", "ASSURANCE"}, runs)
	}
	if len(dryRuns) > 0 {
		p.Blank()
		p.Table([]string{first, "RESULT", "TOTAL", "ACCEPTED", "REFUSED", "MUTATED", "PRUNED", "RELABELLED", "ETCD GROWTH"}, dryRuns)
	}
}

// pruned claims no more than a dry run could see.
func (m *Migration) pruned() string {
	switch {
	case !m.PruningUnseen:
		return strconv.FormatInt(m.Counts.Pruned, 10)
	case m.Counts.Pruned == 0:
		return "unknown"
	}
	return strconv.FormatInt(m.Counts.Pruned, 10) + "+"
}
