package check

import (
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/preflight"
)

// Output is what the command prints.
type Output struct {
	Verdict preflight.Verdict `json:"verdict"`
	CRDs    []checkedCRD      `json:"crds"`
	// NextCommand carries the plans out, if they are more than an apply and nothing stands in their way.
	NextCommand string         `json:"nextCommand,omitempty"`
	Audit       *printer.Audit `json:"audit,omitempty"`
}

type checkedCRD struct {
	Name      string            `json:"name"`
	Source    string            `json:"source,omitempty"`
	Verdict   preflight.Verdict `json:"verdict"`
	Installed bool              `json:"installed"`
	Objects   int               `json:"objects"`
	Command   string            `json:"command,omitempty"`
	Findings  []finding         `json:"findings,omitempty"`
	Remedies  []string          `json:"remedies,omitempty"`
	RestsOn   []string          `json:"restsOn,omitempty"`
	printer.Plan
}

type finding struct {
	Verdict  preflight.Verdict `json:"verdict"`
	Reason   string            `json:"reason"`
	Message  string            `json:"message"`
	Objects  int               `json:"objects,omitempty"`
	Examples []string          `json:"examples,omitempty"`
}

// NewOutput returns the output for the reports of a check. upgrade is the command that carries out their plans.
func NewOutput(reports []preflight.Report, upgrade string) Output {
	out := Output{Verdict: preflight.Fine}
	for _, r := range reports {
		crd := checkedCRD{
			Name: r.Name, Source: r.Source, Verdict: r.Verdict, Installed: r.Installed, Objects: r.Objects,
			Command: r.Command, Remedies: r.Remedies, RestsOn: r.RestsOn, Plan: printer.NewPlan(r.Plan),
		}
		for _, f := range r.Findings {
			crd.Findings = append(crd.Findings, finding{Verdict: f.Verdict, Reason: f.Reason, Message: f.Message, Objects: f.Objects, Examples: f.Examples})
		}
		out.Verdict, out.CRDs = preflight.Worse(out.Verdict, r.Verdict), append(out.CRDs, crd)
	}
	if slices.ContainsFunc(out.CRDs, checkedCRD.needsUpgrade) && !slices.ContainsFunc(out.CRDs, func(crd checkedCRD) bool { return len(crd.Obstacles) > 0 }) {
		out.NextCommand = upgrade
	}
	return out
}

// Summary implements printer.Row.
func (o Output) Summary() (verdict, detail string) {
	var details []string
	for _, crd := range o.CRDs {
		if crd.Verdict == o.Verdict {
			details = append(details, crd.Name+": "+summary(crd))
		}
	}
	return string(o.Verdict), printer.First(details)
}

// InContext implements printer.Row.
func (o Output) InContext(flag string) printer.Row {
	o.NextCommand, o.CRDs = printer.WithFlag(o.NextCommand, flag), slices.Clone(o.CRDs)
	for i, crd := range o.CRDs {
		o.CRDs[i].Command = printer.WithFlag(crd.Command, flag)
	}
	return o
}

func (c checkedCRD) needsUpgrade() bool {
	return len(c.Obstacles) == 0 && slices.ContainsFunc(c.Steps, func(step printer.Step) bool { return step.Action != string(preflight.Apply) })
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
	if crd.Verdict == preflight.Fine && !crd.Installed {
		return "new in this cluster"
	}
	if i := slices.IndexFunc(crd.Findings, func(f finding) bool { return f.Verdict == crd.Verdict }); i >= 0 && crd.Verdict != preflight.Fine {
		switch crd.Findings[i].Reason {
		case preflight.ReasonInvalidCRD, preflight.ReasonInvalidSchema:
			return "the API server would refuse it"
		case preflight.ReasonClientsInUse:
			return "clients would get 404"
		case preflight.ReasonNoSharedVersion, preflight.ReasonStorageVersionRemoved, preflight.ReasonHelmRecords, preflight.ReasonOwnerReferences:
			if crd.Verdict == preflight.Blocked {
				return "blocked until upgraded"
			}
		case preflight.ReasonManagedFields:
			if crd.Verdict == preflight.Unsafe {
				return "server-side applies would fail"
			}
		}
	}
	return map[preflight.Verdict]string{
		preflight.Fine:         "can be applied",
		preflight.Unknown:      "could not be checked",
		preflight.Unsafe:       "objects would become invalid or lose fields",
		preflight.Blocked:      "blocked until migrated",
		preflight.Incompatible: "no migration can help",
	}[crd.Verdict]
}

func writeFindings(p *printer.Page, crd checkedCRD) {
	const maxShown = 20
	shade := printer.Red
	if crd.Verdict == preflight.Fine || crd.Verdict == preflight.Unknown {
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
		p.Linef("  %s", remedy)
	}
	if crd.needsUpgrade() {
		p.Linef("  The plan:")
		crd.WriteSteps(p)
	} else if crd.Verdict == preflight.Incompatible {
		for _, obstacle := range crd.Obstacles {
			if !slices.ContainsFunc(crd.Findings, func(f finding) bool { return strings.HasPrefix(obstacle, f.Message) }) {
				p.Linef("  no bridge CRD can help as things are: %s", obstacle)
			}
		}
	}
	if crd.Command != "" {
		p.Linef("  To migrate only, run:")
		p.Command(crd.Command)
	}
}
