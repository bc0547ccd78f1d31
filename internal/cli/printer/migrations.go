package printer

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// Migrations is the output of migrate, wait and retry.
type Migrations struct {
	Migrations  []Migration `json:"migrations"`
	Skipped     []skipped   `json:"skipped,omitempty"`
	Warnings    []string    `json:"warnings,omitempty"`
	NextCommand string      `json:"nextCommand,omitempty"`
}

// Migration has the status fields of the public API, and follows it when that gains one.
type Migration struct {
	Name     string `json:"name,omitempty"`
	Resource string `json:"resource"`
	DryRun   bool   `json:"dryRun,omitempty"`
	Reason   string `json:"reason"`
	Message  string `json:"message,omitempty"`
	svmv1.StorageVersionMigrationStatus
}

type skipped struct {
	Resource string `json:"resource"`
	Why      string `json:"why"`
}

// NewMigrations returns an output that says what a selection has left out.
func NewMigrations(selected selection.Result) Migrations {
	r := Migrations{Warnings: selected.Warnings}
	for _, s := range selected.Skipped {
		r.Skipped = append(r.Skipped, skipped{Resource: s.Resource, Why: s.Why})
	}
	return r
}

// With returns r with these migrations, and the command that carries on or follows them.
func (r Migrations) With(migrations migrate.Migrations, nextCommand string) Migrations {
	r.Migrations = []Migration{}
	r.NextCommand = nextCommand
	for _, m := range migrations {
		r.Migrations = append(r.Migrations, NewMigration(m))
	}
	return r
}

// NewMigration leaves out the part of the status that is only for the controller.
func NewMigration(m migrate.Migration) Migration {
	status := m.StorageVersionMigrationStatus
	status.Conditions = nil
	status.ObservedGeneration = 0
	status.Checkpoint = ""
	return Migration{
		Name:                          m.Name,
		Resource:                      m.Resource,
		DryRun:                        m.Spec.DryRun,
		Reason:                        m.Reason,
		Message:                       m.Message,
		StorageVersionMigrationStatus: status,
	}
}

func (m *Migration) label() string { return cmp.Or(m.Name, m.Resource) }

func (r Migrations) WriteText(p *Page) {
	if len(r.Migrations) == 0 {
		p.Linef("Nothing to migrate.")
	} else {
		r.writeCounts(p)
	}
	var assurances, warnings, left Grouped
	for _, m := range r.Migrations {
		if m.Assurance != "" {
			assurances.Add(strings.TrimSuffix(string(m.Assurance)+": "+m.AssuranceMessage, ": "), m.label())
		}
		for _, warning := range m.Warnings {
			warnings.Add("Warning: "+warning, m.label())
		}
	}
	for _, s := range r.Skipped {
		left.Add("Left out: "+s.Why, s.Resource)
	}
	assurances.write(p, plain, len(r.Migrations))
	left.write(p, plain, -1)
	warnings.write(p, Yellow, len(r.Migrations))
	p.Warnings(r.Warnings...)
	for _, m := range r.Migrations {
		if !m.DryRun && m.Counts.Relabelled > 0 {
			p.Linef("%s: moved the managedFields of %s to the storage version", m.label(), Counted(m.Counts.Relabelled, "object"))
		}
	}
	for _, m := range r.Migrations {
		m.writeFindings(p)
	}
	for _, m := range r.Migrations {
		m.writeTrouble(p)
	}
	if r.NextCommand != "" {
		p.Blank()
		if slices.ContainsFunc(r.Migrations, func(m Migration) bool { return m.Name != "" }) {
			p.Linef("To follow the controller's work, run:")
		} else {
			p.Linef("To carry on without redoing the finished work, run:")
		}
		p.Command(r.NextCommand)
	}
}

func (r Migrations) writeCounts(p *Page) {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	var runs, dryRuns [][]string
	for _, m := range r.Migrations {
		c := m.Counts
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
		p.Table([]string{first, "RESULT", "TOTAL", "REWRITTEN", "CURRENT", "SUPERSEDED", "DELETED", "FAILED", "ASSURANCE"}, runs)
	}
	if len(dryRuns) > 0 {
		p.Blank()
		p.Table([]string{first, "RESULT", "TOTAL", "ACCEPTED", "REFUSED", "MUTATED", "PRUNED", "RELABELLED", "ETCD GROWTH"}, dryRuns)
		p.Linef("A dry run writes nothing, and gives no assurance of what is stored.")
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
		p.Linef("    %s", strings.Join(causes.Names[message], ", "))
	}
}

func writeUnlisted(p *Page, total int64, listed int) {
	if more := total - int64(listed); more > 0 {
		p.Linef("  and %s not listed", Counted(more, "more object"))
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
		p.Linef("%s: %s %s", m.label(), verb, Counted(kind.count, "object"))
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
	p.Coloredf(shade, "%s: %s: %s", m.label(), m.Reason, m.Message)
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
