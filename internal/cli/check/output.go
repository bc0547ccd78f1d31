package check

import (
	"slices"
	"strings"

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

		untold:           printer.NewPlan(withoutFindings(report)),
		helmNeedsUpgrade: report.HelmNeedsUpgrade,
	}
	if report.Command != nil {
		crd.Command = line(report.Command...)
	}
	for _, found := range report.Findings {
		if command := runPrefix + line(found.Remedy.Command...); found.Remedy.Command != nil && !slices.Contains(crd.Remedies, command) {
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

// runPrefix begins a remedy that is a command.
const runPrefix = "Run: "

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

func (o Output) WriteText(p *printer.Page) {
	var rows [][]string
	for _, crd := range o.CRDs {
		rows = append(rows, []string{crd.Name, string(crd.Verdict), printer.Number(crd.Installed, crd.Objects), summary(crd)})
	}
	p.Table([]string{"CRD", "VERDICT", "OBJECTS", "MEANING"}, rows)
	for _, crd := range o.CRDs {
		if len(crd.Findings) > 0 {
			writeFindings(p, crd)
		}
	}
	o.LeftOut.WriteText(p)
	o.writeEvidence(p)
	if o.NextCommand != "" {
		p.Blank()
		p.Linef("To carry out the plan, run:")
		p.Command(o.NextCommand)
	}
}

// writeEvidence says each thing once, and names the CRDs unless it holds for them all.
func (o Output) writeEvidence(p *printer.Page) {
	var evidence printer.Grouped
	for _, crd := range o.CRDs {
		for _, text := range crd.RestsOn {
			evidence.Add(text, crd.Name)
		}
	}
	if len(evidence.Texts) > 0 {
		p.Blank()
		p.Linef("This rests on:")
	}
	for _, text := range evidence.Texts {
		p.Linef("  %s", text)
		if names := evidence.Names[text]; len(names) < len(o.CRDs) {
			p.Linef("    for %s", printer.Examples(names, len(names)))
		}
	}
}

func summary(crd checkedCRD) string {
	if crd.Verdict == verdict.Fine && !crd.Installed {
		return "new in this cluster"
	}
	if crd.Verdict == verdict.Fine && slices.ContainsFunc(crd.Findings, func(f finding) bool { return f.Reason == plan.KindHelmDeletes }) {
		return "Helm would delete it, and it has no objects"
	}
	cause := slices.IndexFunc(crd.Findings, func(f finding) bool { return f.Verdict == crd.Verdict })
	if cause >= 0 && crd.Verdict != verdict.Fine {
		switch crd.Findings[cause].Reason {
		case plan.KindInvalidCRD, plan.KindInvalidSchema:
			return "the API server would refuse it"
		case plan.KindBeingDeleted:
			return "it is being deleted"
		case plan.KindHelmDeletes:
			return "Helm would delete it"
		case plan.KindHelmRefuses, plan.KindHelmSkips:
			return "helm upgrade would fail"
		case plan.KindManifests:
			return "manifests in the input do not fit it"
		case plan.KindAdmissionRules:
			return "admission would change"
		case plan.KindWebhookService:
			return "its webhook's Service does not exist"
		case plan.KindLeftovers:
			return "etcd holds objects of a deleted CRD"
		case plan.KindClientsInUse:
			return "clients would get 404"
		case plan.KindNoSharedVersion, plan.KindStorageVersionRemoved, plan.KindHelmRecords, plan.KindOwnerReferences:
			if crd.Verdict == verdict.Blocked {
				return "blocked until upgraded"
			}
		case plan.KindManagedFields:
			if crd.Verdict == verdict.Unsafe {
				return "server-side applies would fail"
			}
		}
	}
	return map[verdict.Verdict]string{
		verdict.Fine:         "can be applied",
		verdict.Unknown:      "could not be checked",
		verdict.Unsafe:       "objects would become invalid or lose fields",
		verdict.Blocked:      "blocked until migrated",
		verdict.Incompatible: "no migration can help",
	}[crd.Verdict]
}

func writeFindings(p *printer.Page, crd checkedCRD) {
	const maxShown = 20
	shade := printer.Red
	if crd.Verdict == verdict.Fine || crd.Verdict == verdict.Unknown {
		shade = printer.Yellow
	}
	p.Blank()
	p.Coloredf(shade, "%s: %s", crd.Name, crd.Verdict)
	for _, finding := range crd.Findings[:min(len(crd.Findings), maxShown)] {
		p.Linef("  %s", finding.Message)
		if finding.Objects > 0 {
			p.Linef("    %s affected: %s", printer.Counted(finding.Objects, "object"), printer.Examples(finding.Examples, finding.Objects))
		}
	}
	if more := len(crd.Findings) - maxShown; more > 0 {
		p.Linef("  and %d more, which -o yaml shows", more)
	}
	for _, remedy := range crd.Remedies {
		if command, isCommand := strings.CutPrefix(remedy, runPrefix); isCommand { // It must not be wrapped.
			p.Command(command)
		} else {
			p.Linef("  %s", remedy)
		}
	}
	if crd.needsUpgrade() {
		p.Linef("  The plan:")
		crd.untold.WriteSteps(p)
	} else if crd.Verdict == verdict.Incompatible || crd.Verdict == verdict.Blocked {
		for _, obstacle := range crd.untold.Obstacles {
			p.Linef("  no bridge CRD can help as things are: %s", obstacle)
		}
	}
	if crd.Command != "" {
		p.Linef("  To migrate only, run:")
		p.Command(crd.Command)
	}
}
