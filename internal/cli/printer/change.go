package printer

import (
	"slices"

	"github.com/svm-controller/svm-controller/internal/crds/apply"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Step is one step of a plan.
type Step struct {
	Action  string   `json:"action"`
	Changes string   `json:"changes"`
	Loses   []string `json:"loses,omitempty"`

	// losses is Loses with each cause once.
	losses []string
}

// Plan is that of one CRD.
type Plan struct {
	Steps     []Step   `json:"plan,omitempty"`
	Obstacles []string `json:"obstacles,omitempty"`
	// Each of the Risks needs a flag. Notes stop nothing.
	Risks []string `json:"risks,omitempty"`
	Notes []string `json:"notes,omitempty"`
}

// NewPlan returns the output for a plan.
func NewPlan(p plan.Plan) Plan {
	out := Plan{Obstacles: describeAll(p.Obstacles), Risks: describeAll(p.Risks), Notes: describeAll(p.Notes)}
	for _, step := range p.Steps {
		out.Steps = append(out.Steps, Step{
			Action:  string(step.Action),
			Changes: step.Changes,
			Loses:   describeAll(step.Loses),
			losses:  describeAll(verdict.MergeFields(step.Loses)),
		})
	}
	return out
}

func describeAll(findings []verdict.Finding) (texts []string) {
	for _, finding := range findings {
		texts = append(texts, finding.Cause())
	}
	return texts
}

// Harms returns what the plan would lose or put at risk.
func (o Plan) Harms() (harms []string) {
	for _, step := range o.Steps {
		harms = append(harms, step.Loses...)
	}
	return append(harms, o.Risks...)
}

// WriteSteps numbers them.
func (o Plan) WriteSteps(p *Page) {
	for i, step := range o.Steps {
		p.Linef("  %d. %s", i+1, step.Changes)
		for _, loss := range step.losses {
			p.Coloredf(Yellow, "     Loses: %s", loss)
		}
	}
	for _, risk := range o.Risks {
		p.Coloredf(Yellow, "  Risk: %s", risk)
	}
	for _, note := range o.Notes {
		p.Linef("  Note: %s", note)
	}
}

// Plans are those of several CRDs.
type Plans []namedPlan

type namedPlan struct {
	Name string `json:"name"`
	Plan
}

// NewPlans returns the output for plans.
func NewPlans(plans []plan.Plan) Plans {
	out := Plans{}
	for _, p := range plans {
		out = append(out, namedPlan{Name: p.Name, Plan: NewPlan(p)})
	}
	return out
}

func (o Plans) WriteText(p *Page) {
	for _, crd := range o {
		if len(crd.Steps)+len(crd.Notes) > 0 && len(crd.Obstacles) == 0 {
			p.Linef("%s", crd.Name)
			crd.WriteSteps(p)
		}
	}
}

// The values of Change.Result, besides each command's word for a success.
const (
	planned     = "Planned"
	nothingToDo = "NothingToDo"
	notStarted  = "NotStarted"
	unfinished  = "Unfinished"
)

// Change is what upgrade and repair print.
type Change struct {
	Result     string      `json:"result"`
	CRDs       Plans       `json:"crds"`
	LeftOut    LeftOut     `json:"leftOut,omitempty"`
	Migrations []Migration `json:"migrations,omitempty"`
	Backup     string      `json:"backup,omitempty"`
	Warnings   []string    `json:"warnings,omitempty"`

	// prepared means that some CRD is left for the release's installer.
	prepared bool
}

// LeftOut names the installed CRDs of a release's API groups that it lacks.
type LeftOut []string

func (o LeftOut) WriteText(p *Page) {
	if len(o) > 0 {
		p.Blank()
		p.Linef("Installed, and not in the input: %s. An installer that prunes would delete a CRD that its release lacks, with every object.",
			Examples(o, len(o)))
	}
}

// NewChange returns the output for a run. done is the word for a success.
func NewChange(r apply.Result, done string, dryRun, succeeded bool) Change {
	out := Change{Result: done, CRDs: NewPlans(r.Plans), LeftOut: r.LeftOut, Backup: r.Backup, Warnings: r.Warnings}
	out.prepared = succeeded && !dryRun && slices.ContainsFunc(r.Plans, func(p plan.Plan) bool { return p.Prepared })
	switch {
	case !succeeded && r.Changed:
		out.Result = unfinished
	case !succeeded:
		out.Result = notStarted
	case !slices.ContainsFunc(out.CRDs, func(crd namedPlan) bool { return len(crd.Steps) > 0 }):
		out.Result = nothingToDo
	case dryRun:
		out.Result = planned
	}
	for _, m := range r.Migrations {
		out.Migrations = append(out.Migrations, NewMigration(m))
	}
	return out
}

func (o Change) WriteText(p *Page) {
	o.writeAnswer(p)
	Migrations{Migrations: o.Migrations}.WriteAsPart(p)
	// A run has shown its plans before it began, and a refusal names its causes itself.
	if o.Result == planned || o.Result == nothingToDo || o.Result == notStarted && p.Verbose {
		p.Blank()
		o.CRDs.WriteText(p)
	}
	o.LeftOut.WriteText(p)
	p.Blank()
	p.Warnings(o.warningsBeyondPlans()...)
	if o.Backup != "" {
		p.Linef("The originals are in %s.", o.Backup)
	}
	if o.prepared {
		p.Linef("Install the release now. Then run this again without --prepare, for what old clients have written meanwhile.")
	}
}

func (o Change) writeAnswer(p *Page) {
	switch o.Result {
	case planned:
		p.Linef("Dry run: nothing was changed. The plan is:")
	case nothingToDo:
		p.Coloredf(Green, "Nothing to do.")
	case notStarted:
		p.Linef("Nothing was changed.")
	case unfinished:
		p.Coloredf(Yellow, "Unfinished: run the same command again to carry on.")
	default:
		changed := slices.DeleteFunc(slices.Clone(o.CRDs), func(crd namedPlan) bool { return len(crd.Steps) == 0 })
		p.Coloredf(Green, "%s %s.", o.Result, safetext.Counted(len(changed), "CRD"))
	}
	if len(o.warningsBeyondPlans()) < len(o.Warnings) {
		p.Coloredf(Yellow, "The losses and risks that the plan names were allowed.")
	}
}

func (o Change) warningsBeyondPlans() []string {
	warnings := slices.Clone(o.Warnings)
	for _, crd := range o.CRDs {
		for _, harm := range crd.Harms() {
			warnings = slices.DeleteFunc(warnings, func(warning string) bool { return warning == crd.Name+": "+harm })
		}
	}
	return warnings
}
