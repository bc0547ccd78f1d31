package printer

import (
	"cmp"
	"slices"

	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/migrate/selection"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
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
	status.AssuranceMessage = migrate.InFlags(status.AssuranceMessage)
	status.Failures = reportsInFlags(status.Failures)
	status.Findings = reportsInFlags(status.Findings)
	status.Warnings = nil
	for _, warning := range m.Warnings {
		status.Warnings = append(status.Warnings, migrate.InFlags(warning))
	}
	return Migration{
		Name:                          m.Name,
		Resource:                      m.Resource,
		DryRun:                        m.Spec.DryRun,
		Reason:                        m.Reason,
		Message:                       migrate.InFlags(m.Message),
		StorageVersionMigrationStatus: status,
	}
}

func reportsInFlags(reports []svmv1.ObjectReport) []svmv1.ObjectReport {
	reworded := slices.Clone(reports)
	for i := range reworded {
		reworded[i].Message = migrate.InFlags(reworded[i].Message)
	}
	return reworded
}

func (m *Migration) label() string { return cmp.Or(m.Name, m.Resource) }
