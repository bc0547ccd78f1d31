package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Facts are what is known of one CRD and its release.
type Facts struct {
	// Release is the CRD as the user's files have it.
	Release *crdmodel.CRD
	// Installed is the CRD as the cluster has it, guards included, or nil.
	Installed *crdmodel.CRD
	// Begun means that an upgrade has changed it already.
	Begun bool
	// Problems are those of the CRD as a whole.
	Problems Problems
	// References name a version that the release does not serve.
	References references.To
	// Objects is nil if they were not read.
	Objects *Objects
}

// Objects is what reading a CRD's objects has shown.
type Objects struct {
	Count int
	// Live stands for the installed CRD, and Next for the release.
	Live, Next simulate.Server
	// LiveWithWebhook is Live with its conversion webhook, where that may be called. It converts Helm's records.
	LiveWithWebhook simulate.Server
	// Direct has what the release would do to the objects as they are.
	Direct Problems
	// Bridges is empty if the API server would refuse the release.
	Bridges []Bridge
	// OverBridges has what an upgrade over the bridges would do to the objects.
	OverBridges Problems
	// Removal takes out the values that WrongTypes has.
	Removal    *simulate.Removal
	WrongTypes Problems
	// DepartingManagers means that managedFields name a version which the release lacks.
	DepartingManagers bool
	// Users has whoever else names a departing version, and what could not be seen of them.
	Users Problems
	// Writers has every manager that has written through a departing version.
	Writers Problems
}

// Bridge is a CRD that is applied for the time of one migration.
type Bridge struct {
	CRD    *crdmodel.CRD
	Server simulate.Server
}

// upgrade is a plan in the making.
type upgrade struct {
	Facts
	plan Plan
	// applied is the CRD as the release leaves it, and current as the steps so far do.
	applied, current *crdmodel.CRD
	// outdated has the references that the steps so far have not taken to a version of the release.
	outdated references.To
}

// Upgrade returns the plan that takes a CRD to its release.
func Upgrade(facts Facts) Plan {
	u := &upgrade{
		Facts:    facts,
		plan:     Plan{Live: facts.Installed, Name: facts.Release.Name},
		applied:  facts.Release,
		current:  facts.Installed,
		outdated: facts.References,
	}
	if facts.Installed != nil {
		u.applied = AsApplied(WithoutGuards(facts.Installed), facts.Release)
	}
	problems := Problems{}
	maps.Copy(problems, facts.Problems)
	if facts.Objects == nil {
		u.addRelease()
	} else {
		u.addStepsForObjects(problems)
	}
	obstacles, losses := splitProblems(problems)
	u.plan.Obstacles = obstacles
	if facts.Objects != nil {
		u.plan.AddDoubts(unmendedUsers(facts.Objects.Users))
		u.plan.Notes = facts.Objects.Writers.Findings()
	}
	u.addLosses(losses)
	return u.plan
}

// addStepsForObjects adds to problems what the objects would meet on the way that it chooses.
func (u *upgrade) addStepsForObjects(problems Problems) {
	objects := u.Objects
	release := crdmodel.From(u.applied)
	bridged := u.needsBridge()
	if bridged {
		maps.Copy(problems, objects.OverBridges)
	} else {
		maps.Copy(problems, objects.Direct)
	}
	u.addRemoval(problems)

	if bridged {
		u.addBridges()
	} else {
		u.outdated.Records = u.outdated.Records.WithObjects()
		if objects.Live.Serves(release.ClientVersion()) {
			u.outdated = u.plan.addMove(0, u.outdated, u.applied, release.ClientVersion(), objects.LiveWithWebhook)
		}
	}

	storageMoves := crdmodel.From(u.current).Storage().Name != release.Storage().Name
	untrimmed := !bridged && len(objects.Live.OldStoredVersions()) > 0
	// A release that needs no bridge is only applied. An upgrade that has taken one sees the objects into their last version.
	underWay := bridged || u.Begun
	mayBeStored := []string{crdmodel.From(u.current).Storage().Name}
	if !bridged {
		mayBeStored = append(mayBeStored, objects.Live.OldStoredVersions()...)
	}
	u.addRelease()
	if underWay && (storageMoves || untrimmed) && canMigrate(objects.Next, mayBeStored) {
		u.plan.add(LastStage, migration(objects.Count, release.Storage().Name, false))
	}
	u.plan.addMove(LastStage, u.outdated, u.applied, release.ClientVersion(), objects.Next)
}

// canMigrate reports whether a migration under a CRD can see every value that it might drop. If not, it would refuse
// each object, so the objects stay in the version that they are stored in, as after a plain apply.
func canMigrate(under simulate.Server, mayBeStored []string) bool {
	storage := under.Storage()
	hidesValues := func(version string) bool {
		mayLose := under.ConvertsByWebhook() || under.Schemas.MayDrop(version, storage.Name)
		return under.Has(version) && !under.Serves(version) && mayLose
	}
	return storage.Served && !slices.ContainsFunc(mayBeStored, hidesValues)
}

// needsBridge reports whether objects must be written before the release.
func (f Facts) needsBridge() bool {
	objects := f.Objects
	if len(objects.Bridges) == 0 {
		return false
	}
	webhookRemoved := objects.Live.ConvertsByWebhook() && !objects.Next.ConvertsByWebhook()
	storageMoves := objects.Live.Storage().Name != objects.Next.Storage().Name
	if webhookRemoved && storageMoves && objects.Count > 0 {
		return true
	}
	return f.Problems.Any(endsOverBridge) || objects.Direct.Any(endsOverBridge)
}

func endsOverBridge(problem Problem) bool {
	mendableBlock := problem.Verdict == verdict.Blocked && !problem.Unmendable
	return problem.NeedsMigration || mendableBlock || problem.Kind == KindNoSharedVersion
}

// addRemoval takes out of problems those that its step ends.
func (u *upgrade) addRemoval(problems Problems) {
	wrongTypes := u.Objects.WrongTypes
	if len(wrongTypes) == 0 {
		return
	}
	u.plan.add(0, Step{
		Action:  RemoveValues,
		Removal: u.Objects.Removal,
		Changes: "Remove the values whose type has changed",
		Loses:   wrongTypes.Findings(),
	})
	maps.DeleteFunc(problems, func(problem Problem, _ Affected) bool {
		return problem.WrongTypeAt != "" && wrongTypes.Any(func(removed Problem) bool {
			// A removal's path has * for any key of a map.
			outer, _, _ := strings.Cut(removed.WrongTypeAt, ".*")
			return crdmodel.Within(problem.WrongTypeAt, outer)
		})
	})
}

// addBridges gives each bridge a stage of its own.
func (u *upgrade) addBridges() {
	for stage, bridge := range u.Objects.Bridges {
		storage := bridge.Server.Storage().Name
		next := bridge.CRD
		if u.Begun || !SameCRD(u.current, next) { // A CRD that serves as its own bridge is left as it is.
			next = guarded(next, u.applied)
		}
		if !SameCRD(u.current, next) {
			served := strings.Join(bridge.Server.ServedVersions(), ", ")
			u.plan.add(stage, Step{
				Action:  ApplyBridge,
				CRD:     next,
				Changes: fmt.Sprintf("Apply a bridge CRD that serves %s and stores %s", served, storage),
			})
		}
		u.plan.add(stage, migration(u.Objects.Count, storage, u.Objects.DepartingManagers))
		u.outdated = u.plan.addMove(stage, u.outdated, u.applied, storage, bridge.Server)
		u.current = next
	}
}

func (u *upgrade) addRelease() {
	if !SameCRD(u.current, u.applied) {
		u.plan.add(LastStage, Step{Action: Apply, CRD: u.applied, Changes: "Apply the release"})
	}
}

// addLosses puts the losses on the first step that can cause them: the migration under a bridge, or else the release.
func (u *upgrade) addLosses(losses []verdict.Finding) {
	steps := u.plan.Steps
	if len(steps) == 0 {
		return
	}
	at := slices.IndexFunc(steps, func(step Step) bool {
		underBridge := step.Action == Migrate && step.Stage < LastStage
		return underBridge || step.Action == Apply
	})
	at = max(at, 0)
	steps[at].Loses = append(losses, steps[at].Loses...)
}

// splitProblems separates blockers from losses that the user may allow. The rest is what the steps mend.
func splitProblems(problems Problems) (obstacles, losses []verdict.Finding) {
	for _, problem := range problems.Sorted() {
		finding := problem.FindingAbout(problems[problem])
		mended := problem.Verdict == verdict.Blocked || problem.Kind == KindNoSharedVersion || problem.OnlyForApply
		switch {
		case problem.Unmendable:
			obstacles = append(obstacles, finding)
		case problem.Verdict == verdict.Fine, mended:
		case slices.Contains(KindsAllowedBy(FlagAllowFieldLoss), problem.Kind):
			losses = append(losses, finding)
		default:
			obstacles = append(obstacles, finding)
		}
	}
	return obstacles, losses
}

// unmendedUsers returns the users of a departing version that no step mends. A manager that has only written earlier stops nothing.
func unmendedUsers(users Problems) []Problem {
	return slices.DeleteFunc(users.Sorted(), func(user Problem) bool {
		return user.Verdict == verdict.Fine || user.Verdict == verdict.Blocked || user.Past
	})
}
