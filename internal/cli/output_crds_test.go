package cli

import (
	"github.com/svm-controller/svm-controller/internal/cli/check"
	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/crdchange"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/preflight"
)

func fullPlans() []preflight.Plan {
	return []preflight.Plan{
		{Name: "widgets.example.com", Steps: []preflight.Step{
			{Action: preflight.Migrate, Changes: "Migrate 70 objects to v2", Loses: []string{escapes}}, {Action: preflight.Apply, Changes: "Apply the release"},
		}},
		{Name: "gizmos.example.com", Obstacles: []string{"the conversion webhook could not be called"}},
	}
}

func fullChange(m migrate.Migration) crdchange.Result {
	return crdchange.Result{Plans: fullPlans()[:1], Migrations: migrate.Migrations{m}, Warnings: []string{escapes}, Changed: true, Backup: "backups/1"}
}

func fullReports() []preflight.Report {
	return []preflight.Report{
		{
			Name: "widgets.example.com", Source: "crds.yaml:40", Verdict: preflight.Blocked, Installed: true, Objects: 70, Command: "kubectl svm migrate widgets.example.com",
			Remedies: []string{"Serve v2."}, Plan: fullPlans()[0], RestsOn: []string{"the objects as etcd holds them"},
			Findings: []preflight.Finding{
				{Verdict: preflight.Blocked, Reason: preflight.ReasonManagedFields, Message: "managedFields name v1", Objects: 60, Examples: []string{"a/one"}},
				{Verdict: preflight.Unsafe, Reason: preflight.ReasonPruned, Message: "spec.color would be dropped"},
				{Verdict: preflight.Unknown, Reason: preflight.ReasonNotChecked},
			},
		},
		{Name: "gizmos.example.com", Verdict: preflight.Incompatible},
		{Name: "gadgets.example.com", Verdict: preflight.Fine},
	}
}

// crdOutputs has the outputs of check -f, upgrade and repair.
func crdOutputs(m migrate.Migration) map[string]printer.Result {
	return map[string]printer.Result{
		"check":   check.NewOutput(fullReports(), "kubectl svm upgrade -f crds.yaml"),
		"upgrade": printer.NewChange(fullChange(m), "Upgraded", false, true),
		"repair":  printer.NewChange(crdchange.Result{Plans: fullPlans()}, "Repaired", false, false),
	}
}
