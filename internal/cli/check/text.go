package check

import (
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cli/printer"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	causesShown = 20
	// With more plans than plansShown, those that harm nothing are left to --verbose.
	plansShown = 3
)

func (o Output) WriteText(p *printer.Page) {
	o.writeAnswer(p)
	planned := o.names(checkedCRD.needsUpgrade)
	allPlans := p.Verbose || len(planned) <= plansShown
	for _, s := range sections(o.CRDs) {
		o.writeSection(p, s, allPlans)
	}
	o.LeftOut.WriteText(p)
	p.Blank()
	if fine := o.names(func(crd checkedCRD) bool { return crd.Verdict == verdict.Fine }); len(fine) > 0 && o.Verdict != verdict.Fine {
		p.Linef("Fine: %s.", p.Names(fine))
	}
	if !allPlans {
		p.Linef("kubectl svm upgrade has a plan for %s, which --verbose shows.", safetext.Counted(len(planned), "CRD"))
	}
	if p.Verbose {
		o.writeTable(p)
		o.writeEvidence(p)
	}
	if o.NextCommand != "" {
		p.Blank()
		p.Linef("To carry out the plan, run:")
		p.Command(o.NextCommand)
	}
}

func (o Output) names(matches func(checkedCRD) bool) (names []string) {
	for _, crd := range o.CRDs {
		if matches(crd) {
			names = append(names, crd.Name)
		}
	}
	return names
}

func shadeOf(found verdict.Verdict) printer.Color {
	if found == verdict.Fine || found == verdict.Unknown {
		return printer.Yellow
	}
	return printer.Red
}

func (o Output) writeAnswer(p *printer.Page) {
	worst := o.names(func(crd checkedCRD) bool { return crd.Verdict == o.Verdict })
	which := fmt.Sprintf("%d of %d CRDs", len(worst), len(o.CRDs))
	switch {
	case len(worst) == 1:
		which = worst[0]
	case o.Verdict == verdict.Fine:
		which = fmt.Sprintf("all %d CRDs", len(worst))
	}
	switch o.Verdict {
	case verdict.Fine:
		p.Coloredf(printer.Green, "Fine: %s can be applied.", which)
	case verdict.Unsafe:
		p.Coloredf(printer.Red, "Unsafe: applying %s now would do harm.", which)
	case verdict.Blocked:
		p.Coloredf(printer.Red, "Blocked: %s cannot be applied yet.", which)
	case verdict.Incompatible:
		p.Coloredf(printer.Red, "Incompatible: %s cannot be applied.", which)
	default:
		p.Coloredf(printer.Yellow, "Unknown: %s could not be checked in full.", which)
	}
	if added := o.names(func(crd checkedCRD) bool { return !crd.Installed }); len(added) > 0 && o.Verdict == verdict.Fine {
		p.Linef("New in this cluster: %s.", p.Names(added))
	}
}

func (o Output) writeSection(p *printer.Page, s section, allPlans bool) {
	causes := slices.DeleteFunc(s.causes, func(c cause) bool { return c.evidenceOnly && !p.Verbose })
	if len(s.crds) > 1 {
		if len(causes) > 0 {
			p.Blank()
			p.Coloredf(shadeOf(s.verdict()), "%s:", p.Names(s.crds))
			writeCauses(p, causes)
		}
		return
	}
	crd := o.CRDs[slices.IndexFunc(o.CRDs, func(crd checkedCRD) bool { return crd.Name == s.crds[0] })]
	showsPlan := crd.needsUpgrade() && len(crd.Findings) > 0 && (allPlans || len(crd.untold.Harms()) > 0)
	var obstacles []string
	if crd.Verdict == verdict.Incompatible || crd.Verdict == verdict.Blocked {
		obstacles = crd.untold.Obstacles
	}
	// Where the plans are too many to show, kubectl svm upgrade is the one advice for them all.
	showsMigration := crd.Command != "" && (allPlans || !crd.needsUpgrade() || o.NextCommand == "")
	unexplained := crd.Verdict != verdict.Fine && len(crd.Findings) == 0
	if len(causes)+len(crd.advice)+len(obstacles) == 0 && !showsPlan && !showsMigration && !unexplained {
		return
	}
	p.Blank()
	p.Coloredf(shadeOf(crd.Verdict), "%s: %s", crd.Name, summary(crd))
	writeCauses(p, causes)
	for _, advice := range crd.advice {
		p.Linef("  %s", advice)
	}
	for _, obstacle := range obstacles {
		p.Linef("  kubectl svm upgrade cannot help yet: %s.", obstacle)
	}
	if showsPlan {
		p.Linef("  The plan of kubectl svm upgrade:")
		if !p.Verbose {
			crd.untold.Notes = nil
		}
		crd.untold.WriteSteps(p)
	}
	if showsMigration {
		p.Linef("  To migrate only, run:")
		p.Command(crd.Command)
	}
}

// writeCauses gives a remedy after the last of the causes that share it.
func writeCauses(p *printer.Page, causes []cause) {
	shown := causes
	if !p.Verbose {
		shown = causes[:min(len(causes), causesShown)]
	}
	for i, c := range shown {
		if c.objects > 0 {
			p.Linef("  - %s (%s: %s)", c.message, safetext.Counted(c.objects, "object"), printer.Examples(c.examples, c.objects))
		} else {
			p.Linef("  - %s", c.message)
		}
		later := shown[i+1:]
		if c.remedy != "" && !slices.ContainsFunc(later, func(other cause) bool { return other.remedy == c.remedy }) {
			p.Linef("    Next: %s", c.remedy)
		}
		if c.command != "" && !slices.ContainsFunc(later, func(other cause) bool { return other.command == c.command }) {
			p.Command(c.command)
		}
	}
	if more := len(causes) - len(shown); more > 0 {
		p.Linef("  and %d more, which --verbose shows", more)
	}
}

func (o Output) writeTable(p *printer.Page) {
	var rows [][]string
	for _, crd := range o.CRDs {
		rows = append(rows, []string{crd.Name, string(crd.Verdict), printer.Number(crd.Installed, crd.Objects), summary(crd)})
	}
	p.Blank()
	p.Table([]string{"CRD", "VERDICT", "OBJECTS", "MEANING"}, rows)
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
