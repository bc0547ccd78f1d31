package cli

import (
	"github.com/svm-controller/svm-controller/internal/cli/check"
	"github.com/svm-controller/svm-controller/internal/cli/cmdline"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/crds/apply"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func fullPlans() []plan.Plan {
	return []plan.Plan{
		{Name: "widgets.example.com", Steps: []plan.Step{
			{Action: plan.Migrate, Changes: "Migrate 70 objects to v2", Loses: []verdict.Finding{{Message: escapes}}},
			{Action: plan.Apply, Changes: "Apply the release"},
		}},
		{Name: "gizmos.example.com", Obstacles: []verdict.Finding{{Message: "the conversion webhook could not be called"}}},
	}
}

func fullChange(m migrate.Migration) apply.Result {
	return apply.Result{
		Plans:      fullPlans()[:1],
		Migrations: migrate.Migrations{m},
		Warnings:   []string{escapes},
		Changed:    true,
		Backup:     "backups/1",
	}
}

func fullReports() []crdcheck.Report {
	return []crdcheck.Report{
		{
			Name: "widgets.example.com", Source: "crds.yaml:40", Verdict: verdict.Blocked, Installed: true, Objects: 70,
			Command:  []string{"migrate", "widgets.example.com"},
			Remedies: []string{"Serve v2."}, Plan: fullPlans()[0], RestsOn: []string{"the objects as etcd holds them"},
			Findings: []verdict.Finding{
				{Verdict: verdict.Blocked, Kind: plan.KindManagedFields, Message: "managedFields name v1", Objects: 60, Examples: []string{"a/one"}},
				{Verdict: verdict.Unsafe, Kind: plan.KindPruned, Message: "spec.color would be dropped"},
				{Verdict: verdict.Unknown, Kind: plan.KindNotChecked},
			},
		},
		{Name: "gizmos.example.com", Verdict: verdict.Incompatible},
		{Name: "gadgets.example.com", Verdict: verdict.Fine},
	}
}

// crdOutputs has the outputs of check -f, upgrade and repair.
func crdOutputs(m migrate.Migration) map[string]printer.Result {
	return map[string]printer.Result{
		"check":   check.NewOutput(crdcheck.Result{Reports: fullReports(), LeftOut: []string{"retired.example.com"}}, []string{"upgrade", "-f", "crds.yaml"}, cmdline.Builder{}.Line),
		"upgrade": printer.NewChange(fullChange(m), "Upgraded", false, true),
		"repair":  printer.NewChange(apply.Result{Plans: fullPlans()}, "Repaired", false, false),
	}
}
