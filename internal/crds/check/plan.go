package check

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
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
	Live  *CRD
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
	// DropsWebhook means that objects are converted without their webhook, so that nothing shows them to be unharmed.
	DropsWebhook bool
}

// Step is one change.
type Step struct {
	Action  Action
	Changes string
	Loses   []verdict.Finding
	// Stage orders the steps of several CRDs: those of one stage are taken together, and then the cluster is looked at again.
	Stage int
	// CRD is what ApplyBridge and Apply write.
	CRD *CRD
	// Relabel has Migrate move all managedFields entries.
	Relabel bool
	Move    references.Move
	Removal *Removal
}

// LastStage is that of the release itself.
const LastStage = 3

// Losses returns what the steps lose.
func (p Plan) Losses() (losses []verdict.Finding) {
	for _, step := range p.Steps {
		losses = append(losses, step.Loses...)
	}
	return losses
}

// Findings returns all that the gate must pass.
func (p Plan) Findings() []verdict.Finding { return slices.Concat(p.Obstacles, p.Losses(), p.Risks) }

// Migrates reports whether any step writes every object.
func (p Plan) Migrates() bool {
	return slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Action == Migrate })
}

// MigratesNow reports whether a repair has come to its migration, with no further look before it.
func (p Plan) MigratesNow() bool { return p.Migrates() && p.Steps[0].Stage == LastStage }

func (p *Plan) add(stage int, step Step) {
	step.Stage = stage
	p.Steps = append(p.Steps, step)
}

// plan is a pure function, but for the webhooks that it hands on.
func plan(f facts) Plan {
	p, in := Plan{Live: f.installed, Name: f.manifest.Name}, f.objects
	release := asApplied(f.live, f.manifest.CustomResourceDefinition)
	problems, over := f.problems(), []bridge(nil)
	if f.needsBridge(problems) {
		// What the release would do to the objects as they are is beside the point.
		for found := range in.problems {
			delete(problems, found)
		}
		problems.addAll(in.rehearsal.problems)
		problems.addAll(in.ofOwners)
		over = in.rehearsal.bridges
	}
	var losses []verdict.Finding
	if in != nil && len(in.wrongTypes) > 0 {
		p.add(0, Step{Action: RemoveValues, Removal: in.removal, Changes: "Remove the values whose type has changed", Loses: in.wrongTypes.findings()})
		maps.DeleteFunc(problems, func(found problem, _ affected) bool { return in.wrongTypes.explains(found) })
	}
	p.Obstacles, losses = splitProblems(problems)
	if in != nil {
		p.addUsers(f.users())
		p.Notes = in.writers.findings()
	}

	outdated, current, to := f.references, f.installed, crdmodel.From(release)
	if len(over) == 0 {
		outdated.Records = withObjects(outdated.Records)
	}
	for stage, b := range over {
		storage := b.Storage().Name
		next := b.CRD
		if f.begun || !sameCRD(current, next) { // A CRD that serves as its own bridge is left as it is.
			next = guarded(next, release)
		}
		if !sameCRD(current, next) {
			p.add(stage, Step{Action: ApplyBridge, CRD: next, Changes: fmt.Sprintf("Apply a bridge CRD that serves %s and stores %s", strings.Join(b.ServedVersions(), ", "), storage)})
		}
		p.add(stage, migration(in.objects.count, storage, in.departingManagers))
		outdated = p.addMove(stage, outdated, release, storage, b.release)
		current = next
	}
	if len(over) == 0 && in != nil && in.live.Serves(clientVersion(to)) {
		outdated = p.addMove(0, outdated, release, clientVersion(to), in.live)
	}
	if !sameCRD(current, release) {
		p.add(LastStage, Step{Action: Apply, CRD: release, Changes: "Apply the release"})
	}
	if in != nil {
		storedElsewhere := crdmodel.From(current).Storage().Name != to.Storage().Name || len(over) == 0 && len(in.live.OldStoredVersions()) > 0
		if (len(over) > 0 || f.begun) && storedElsewhere && to.Storage().Served {
			p.add(LastStage, migration(in.objects.count, to.Storage().Name, false))
		}
		p.addMove(LastStage, outdated, release, clientVersion(to), in.next)
	}
	if len(p.Steps) > 0 {
		at := max(slices.IndexFunc(p.Steps, func(s Step) bool { return s.Action == Migrate && s.Stage < LastStage || s.Action == Apply }), 0)
		p.Steps[at].Loses = append(losses, p.Steps[at].Loses...)
	}
	return p
}

// needsBridge reports whether objects must be written before the release.
func (f facts) needsBridge(problems objectsByProblem) bool {
	in := f.objects
	if in == nil || in.rehearsal == nil {
		return false
	}
	webhookStillNeeded := in.change.WebhookRemoved && in.objects.count > 0 && in.live.Storage().Name != in.next.Storage().Name
	return webhookStillNeeded || slices.ContainsFunc(problems.sorted(), func(p problem) bool {
		return p.migrate || p.verdict == verdict.Blocked && !p.unmendable || p.reason == ReasonNoSharedVersion
	})
}

// splitProblems separates blockers from losses that the user may allow. The rest is what the steps mend.
func splitProblems(problems objectsByProblem) (obstacles, losses []verdict.Finding) {
	for _, p := range problems.sorted() {
		finding := p.finding(problems[p])
		switch {
		case p.unmendable:
			obstacles = append(obstacles, finding)
		case p.verdict == verdict.Fine, p.verdict == verdict.Blocked, p.reason == ReasonNoSharedVersion, p.onlyForApply:
		case finding.Remedy.Override.Flag == FlagAllowFieldLoss:
			losses = append(losses, finding)
		default:
			obstacles = append(obstacles, finding)
		}
	}
	return obstacles, losses
}

// addUsers takes the users of a departing version that no step mends. A manager that has only written earlier stops nothing.
func (p *Plan) addUsers(users objectsByProblem) {
	p.addDoubts(slices.DeleteFunc(users.sorted(), func(user problem) bool {
		return user.verdict == verdict.Fine || user.verdict == verdict.Blocked || user.past
	}))
}

// addDoubts adds each problem once: as a risk if a flag allows it, and otherwise as an obstacle.
func (p *Plan) addDoubts(problems []problem) {
	for _, doubt := range problems {
		finding := doubt.finding(affected{})
		switch {
		case slices.ContainsFunc(p.Findings(), func(known verdict.Finding) bool { return reflect.DeepEqual(known, finding) }):
		case finding.Remedy.Override == verdict.Override{}:
			p.Obstacles = append(p.Obstacles, finding)
		default:
			p.Risks = append(p.Risks, finding)
		}
	}
}

func migration(objects int, storage string, relabel bool) Step {
	what := "Migrate " + counted(objects, "object") + " to " + storage
	if objects < 0 {
		what = "Migrate the objects to " + storage
	}
	if relabel {
		what += ", move their managedFields"
	}
	return Step{Action: Migrate, Relabel: relabel, Changes: what + ", and trim status.storedVersions"}
}

// addMove takes references to a version under a CRD. It returns those that still name one which the release does not serve.
func (p *Plan) addMove(stage int, outdated references.To, release *CRD, version string, under release) references.To {
	stays := !crdmodel.From(release).Serves(version)
	moved := references.To{Children: slices.Clone(outdated.Children), Records: slices.Clone(outdated.Records)}
	moved.Children = slices.DeleteFunc(moved.Children, func(c references.Child) bool { return stays && c.Version == version })
	moved.Records = slices.DeleteFunc(moved.Records, func(r references.Record) bool {
		return stays && !slices.ContainsFunc(r.Objects, func(o *unstructured.Unstructured) bool { return versionOf(o) != version })
	})
	var what []string
	if n := len(moved.Children); n > 0 {
		what = append(what, "the ownerReferences of "+counted(n, "object"))
	}
	if n := len(moved.Records); n > 0 {
		what = append(what, fmt.Sprintf("%s of Helm (%s)", counted(n, "record"), list(releasesOf(moved.Records))))
	}
	if len(what) > 0 {
		step := Step{Action: MoveReferences, Changes: fmt.Sprintf("Move %s to %s", strings.Join(what, " and "), version)}
		step.Move = references.Move{To: moved, Release: release, Version: version, Convert: under.manifestIn(version)}
		for _, from := range versionsOf(moved.Records) {
			if under.needsWebhook(from, version) && under.convert == nil {
				unconverted := problem{
					verdict: verdict.Unsafe,
					reason:  ReasonPruned,
					message: fmt.Sprintf("Helm's records keep the fields of %s, which a rollback would apply to %s, unless the conversion webhook can be called", from, version),
					remedy:  "Run this where that webhook can be reached",
				}
				step.Loses = append(step.Loses, unconverted.finding(affected{}))
			}
		}
		p.add(stage, step)
	}
	if stays {
		return outdated
	}
	return references.To{}
}

func (r release) needsWebhook(from, to string) bool {
	return r.ConvertsByWebhook() && from != to && r.Has(from) && !r.compare(from, to).same
}

// manifestIn converts what Helm has recorded. It prunes nothing, so that a rollback meets the same refusal as any client would.
func (r release) manifestIn(version string) func(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	byWebhook := map[string]bool{}
	for _, from := range r.VersionNames() {
		byWebhook[from] = r.convert != nil && r.needsWebhook(from, version)
	}
	return func(ctx context.Context, item *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		if byWebhook[versionOf(item)] {
			return r.convert(ctx, item, version)
		}
		item = item.DeepCopy()
		item.SetAPIVersion(r.Spec.Group + "/" + version)
		return item, nil
	}
}

func list(names []string) string { return safetext.List(names, len(names), 5) }

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
