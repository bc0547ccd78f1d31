// Package plan turns facts about a CRD into the steps that take it to a release, or that repair it. It makes no request.
// It also has the kinds of finding about CRDs, with the flag that allows each.
package plan

import (
	"reflect"
	"slices"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Action is what a Step does. The words are part of the plugin's output.
type Action string

// The actions.
const (
	RemoveValues   Action = "RemoveValues"
	ApplyBridge    Action = "ApplyBridge"
	Migrate        Action = "Migrate"
	MoveReferences Action = "MoveReferences"
	Apply          Action = "Apply"
)

// Plan takes one CRD to where it should be. check prints it, and upgrade and repair carry it out.
type Plan struct {
	// Live is nil for a CRD that is not installed.
	Live  *crdmodel.CRD
	Name  string
	Steps []Step
	// Obstacles say why it must not be carried out. Nobody can allow them.
	Obstacles []verdict.Finding
	// Risks are the clients that it would cut off, and what could not be seen. A flag allows each.
	Risks []verdict.Finding
	// Notes are for whoever reads the plan, and stop nothing.
	Notes []verdict.Finding
	// Unreadable means that the objects cannot be listed before the first step.
	Unreadable bool
	// MeetsAdmission means that a webhook or a policy may have a say in each object's write.
	MeetsAdmission bool
	// Departing has the versions that the plan removes, or ceases to serve.
	Departing []string
	// Relabelled has those of the installed CRD's versions whose managedFields entries a migration moves.
	Relabelled []string
	// Prepared means that the release removes a version, and is left to its installer.
	Prepared bool
	// Convert gives a manifest of a departing version in one that stays. It outlasts the CRD that knew both.
	Convert references.Convert
	// DropsWebhook means that objects are converted without their webhook, so that nothing shows them to be unharmed.
	DropsWebhook bool

	risksUntilInstalled int
}

// Step is one change.
type Step struct {
	Action  Action
	Changes string
	Loses   []verdict.Finding
	// Stage orders the steps of several CRDs: those of one stage are taken together, and then the cluster is looked at again.
	Stage int
	// CRD is what ApplyBridge and Apply write.
	CRD *crdmodel.CRD
	// Relabel has Migrate move all managedFields entries.
	Relabel bool
	// Move is for MoveReferences.
	Move references.Move
	// Removal is for RemoveValues.
	Removal *simulate.Removal
}

// LastStage is that of the release itself.
const LastStage = 3

// Losses returns what the steps lose.
func (p Plan) Losses() []verdict.Finding {
	var losses []verdict.Finding
	for _, step := range p.Steps {
		losses = append(losses, step.Loses...)
	}
	return losses
}

// Findings returns all that the gate must pass.
func (p Plan) Findings() []verdict.Finding { return slices.Concat(p.Obstacles, p.Losses(), p.Risks) }

// Migrates reports whether any step writes every object.
func (p Plan) Migrates() bool {
	return slices.ContainsFunc(p.Steps, func(step Step) bool { return step.Action == Migrate })
}

// MigratesNow reports whether a repair has come to its migration, with no further look before it.
func (p Plan) MigratesNow() bool { return p.Migrates() && p.Steps[0].Stage == LastStage }

// AddDoubts adds each problem once: as a risk if a flag allows it, and otherwise as an obstacle.
func (p *Plan) AddDoubts(problems []Problem) {
	for _, doubt := range problems {
		p.addDoubt(doubt.Finding())
	}
}

func (p *Plan) addDoubt(finding verdict.Finding) {
	switch {
	case slices.ContainsFunc(p.Findings(), func(known verdict.Finding) bool { return reflect.DeepEqual(known, finding) }):
	case finding.Remedy.Override == "":
		p.Obstacles = append(p.Obstacles, finding)
	default:
		p.Risks = append(p.Risks, finding)
	}
}

func (p *Plan) add(stage int, step Step) {
	step.Stage = stage
	p.Steps = append(p.Steps, step)
}

// uncounted stands for the number of objects that cannot be listed.
const uncounted = -1

func migration(objects int, storage string, relabel bool) Step {
	what := "Migrate " + safetext.Counted(objects, "object") + " to " + storage
	if objects == uncounted {
		what = "Migrate the objects to " + storage
	}
	if relabel {
		what += ", move their managedFields"
	}
	return Step{Action: Migrate, Relabel: relabel, Changes: what + ", and trim status.storedVersions"}
}

// List joins the first few names, for a message.
func List(names []string) string { return safetext.List(names, len(names), 5) }
