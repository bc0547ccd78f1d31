package check

import (
	"slices"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Output is what the command prints.
type Output struct {
	Verdict verdict.Verdict `json:"verdict"`
	CRDs    []checkedCRD    `json:"crds"`
	LeftOut printer.LeftOut `json:"leftOut,omitempty"`
	// NextCommand carries the plans out, if they are more than an apply and nothing stands in their way.
	NextCommand string         `json:"nextCommand,omitempty"`
	Audit       *printer.Audit `json:"audit,omitempty"`
}

type checkedCRD struct {
	Name      string          `json:"name"`
	Source    string          `json:"source,omitempty"`
	Verdict   verdict.Verdict `json:"verdict"`
	Installed bool            `json:"installed"`
	Objects   int             `json:"objects"`
	Command   string          `json:"command,omitempty"`
	Findings  []finding       `json:"findings,omitempty"`
	Remedies  []string        `json:"remedies,omitempty"`
	RestsOn   []string        `json:"restsOn,omitempty"`
	printer.Plan
	// causes are the findings, with each cause once. advice has the remedies that belong to none of them.
	causes []cause
	advice []string
	// untold is the plan without what the findings say already.
	untold printer.Plan
	// helmNeedsUpgrade is as in the report.
	helmNeedsUpgrade bool
}

type finding struct {
	Verdict  verdict.Verdict `json:"verdict"`
	Reason   verdict.Kind    `json:"reason"`
	Message  string          `json:"message"`
	Objects  int             `json:"objects,omitempty"`
	Examples []string        `json:"examples,omitempty"`
}

// NewOutput returns the output for the reports of a check. upgrade has the arguments that carry out their plans.
func NewOutput(result crdcheck.Result, upgrade []string, line verdict.CommandLine) Output {
	out := Output{Verdict: verdict.Fine, LeftOut: result.LeftOut}
	for _, report := range result.Reports {
		out.Verdict = verdict.Worse(out.Verdict, report.Verdict)
		out.CRDs = append(out.CRDs, newCheckedCRD(report, line))
	}
	obstructed := slices.ContainsFunc(out.CRDs, func(crd checkedCRD) bool { return len(crd.Obstacles) > 0 })
	if !obstructed && slices.ContainsFunc(out.CRDs, checkedCRD.needsUpgrade) {
		out.NextCommand = line(upgrade...)
	}
	return out
}

func newCheckedCRD(report crdcheck.Report, line verdict.CommandLine) checkedCRD {
	crd := checkedCRD{
		Name:      report.Name,
		Source:    report.Source,
		Verdict:   report.Verdict,
		Installed: report.Installed,
		Objects:   report.Objects,
		Remedies:  slices.Clone(report.Remedies),
		RestsOn:   report.RestsOn,
		Plan:      printer.NewPlan(report.Plan),

		causes:           newCauses(report.Findings, line),
		advice:           slices.Clone(report.Remedies),
		untold:           printer.NewPlan(withoutFindings(report)),
		helmNeedsUpgrade: report.HelmNeedsUpgrade,
	}
	if report.Command != nil {
		crd.Command = line(report.Command...)
	}
	for _, found := range report.Findings {
		crd.advice = slices.DeleteFunc(crd.advice, func(remedy string) bool { return remedy == crdcheck.Remedy(found) })
		if command := "Run: " + line(found.Remedy.Command...); found.Remedy.Command != nil && !slices.Contains(crd.Remedies, command) {
			crd.Remedies = append(crd.Remedies, command)
		}
		crd.Findings = append(crd.Findings, finding{
			Verdict:  found.Verdict,
			Reason:   found.Kind,
			Message:  found.Message,
			Objects:  found.Objects,
			Examples: found.Examples,
		})
	}
	return crd
}

func withoutFindings(report crdcheck.Report) plan.Plan {
	untold := func(findings []verdict.Finding) []verdict.Finding {
		return slices.DeleteFunc(slices.Clone(findings), func(finding verdict.Finding) bool {
			return slices.ContainsFunc(report.Findings, func(told verdict.Finding) bool { return told.Message == finding.Message })
		})
	}
	p := report.Plan
	p.Obstacles, p.Risks, p.Notes = untold(p.Obstacles), untold(p.Risks), untold(p.Notes)
	p.Steps = slices.Clone(p.Steps)
	for i := range p.Steps {
		p.Steps[i].Loses = untold(p.Steps[i].Loses)
	}
	return p
}

// Summary implements printer.Row.
func (o Output) Summary() (_, detail string) {
	var details []string
	for _, crd := range o.CRDs {
		if crd.Verdict == o.Verdict {
			details = append(details, crd.Name+": "+summary(crd))
		}
	}
	return string(o.Verdict), printer.First(details)
}

func (c checkedCRD) needsUpgrade() bool {
	moreThanApply := slices.ContainsFunc(c.Steps, func(step printer.Step) bool { return step.Action != string(plan.Apply) })
	return (moreThanApply || c.helmNeedsUpgrade) && len(c.Obstacles) == 0
}
