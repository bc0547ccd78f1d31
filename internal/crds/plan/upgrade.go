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
	Mode
	// Problems are those of the CRD as a whole.
	Problems Problems
	// Surroundings has those of the manifests beside it, and of the way in which it is installed.
	Surroundings Problems
	// LeftToHelm means that the CRD is new, and that Helm would not adopt one that we create.
	LeftToHelm bool
	// References name a version that the release does not serve.
	References references.To
	// Objects is nil if they were not read.
	Objects *Objects
}

// Mode is how far an upgrade is to go with a CRD, and how far this run has come.
type Mode struct {
	// Prepare leaves a release that removes a version to its installer.
	Prepare bool
	// KeepManagers lets a version go although managedFields that could not be moved name it.
	KeepManagers bool
	// Migrated means that this run has migrated the objects under their last bridge.
	Migrated bool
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
	// Carried has the paths of the values that a conversion webhook takes to other fields.
	Carried []string
	// MeetAdmission is false only if no webhook or policy that can be listed applies to them.
	MeetAdmission bool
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
	switch {
	case facts.LeftToHelm:
	case facts.Objects == nil:
		u.addRelease()
	default:
		u.addStepsForObjects(problems)
	}
	obstacles, losses := splitProblems(problems)
	u.plan.Obstacles = obstacles
	if facts.Objects != nil {
		u.plan.Notes = facts.Objects.Writers.Findings()
		u.addUsers(facts.Objects.Users)
	}
	u.addSurroundings()
	u.addLosses(losses)
	return u.plan
}

// addStepsForObjects adds to problems what the objects would meet on the way that it chooses.
func (u *upgrade) addStepsForObjects(problems Problems) {
	objects := u.Objects
	release := crdmodel.From(u.applied)
	departing := slices.DeleteFunc(objects.Live.VersionNames(), func(version string) bool {
		return release.Serves(version) || release.Has(version) && !objects.Live.Serves(version)
	})
	u.plan.Prepared = u.Prepare && len(departing) > 0
	u.plan.MeetsAdmission = objects.MeetAdmission
	bridged := u.needsBridge()
	if bridged {
		maps.Copy(problems, objects.OverBridges)
	} else {
		maps.Copy(problems, objects.Direct)
	}
	u.addRemoval(problems)

	if bridged {
		u.addBridges()
		storage := crdmodel.From(u.current).Storage().Name
		u.plan.Relabelled = slices.DeleteFunc(objects.Live.VersionNames(), func(version string) bool { return version == storage })
	} else {
		u.addMoveWithoutBridge()
	}
	if u.plan.Prepared {
		u.endPreparation()
		return
	}
	u.plan.Departing = departing

	storageMoves := crdmodel.From(u.current).Storage().Name != release.Storage().Name
	untrimmed := !bridged && len(objects.Live.OldStoredVersions()) > 0
	// A release that needs no bridge is only applied. An upgrade that has taken one sees the objects into their last version.
	underWay := bridged || u.Begun
	mayBeStored := []string{crdmodel.From(u.current).Storage().Name}
	if !bridged {
		mayBeStored = append(mayBeStored, objects.Live.OldStoredVersions()...)
	}
	u.addRelease()
	u.plan.addMove(LastStage, u.outdated, u.applied, release.ClientVersion(), objects.Next)
	if underWay && (storageMoves || untrimmed) && canMigrate(objects.Next, mayBeStored) {
		u.plan.add(LastStage, migration(objects.Count, release.Storage().Name, false))
	}
}

func (u *upgrade) addMoveWithoutBridge() {
	version := crdmodel.From(u.applied).ClientVersion()
	u.outdated.Records = u.outdated.Records.WithObjects()
	if !u.Objects.Live.Serves(version) {
		return
	}
	stage := 0
	if u.plan.Prepared { // An old operator goes on making references, so no further look must follow.
		stage = LastStage
	}
	u.plan.Convert = u.Objects.LiveWithWebhook.ManifestsTo(version)
	u.outdated = u.plan.addMove(stage, u.outdated, u.applied, version, u.Objects.LiveWithWebhook)
}

// endPreparation stands in for the release.
func (u *upgrade) endPreparation() {
	for i := range u.plan.Steps {
		// Helm 3 sends only what differs from its record. With the release in that, it would never remove the version.
		u.plan.Steps[i].Move.Recorded = WithoutGuards(u.current)
	}
	toBeAdopted := u.Surroundings.Any(func(problem Problem) bool { return problem.Kind == KindHelmRefuses && problem.OnlyForApply })
	if labelled := withMetadataOf(u.applied, u.current); toBeAdopted && !SameCRD(u.current, labelled) {
		u.plan.add(LastStage, Step{Action: Apply, CRD: labelled, Changes: "Give the CRD the release's labels and annotations"})
	}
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
func (u *upgrade) needsBridge() bool {
	objects := u.Objects
	if len(objects.Bridges) == 0 {
		return false
	}
	if u.plan.Prepared {
		if u.Migrated { // What an old operator has written since is for after the install.
			return false
		}
		// References and the release's own manifests need the new version before the install.
		version := objects.Next.ClientVersion()
		if !objects.Live.Serves(version) && objects.Bridges[len(objects.Bridges)-1].Server.Serves(version) {
			return true
		}
	}
	webhookRemoved := objects.Live.ConvertsByWebhook() && !objects.Next.ConvertsByWebhook()
	storageMoves := objects.Live.Storage().Name != objects.Next.Storage().Name
	if webhookRemoved && storageMoves && objects.Count > 0 {
		return true
	}
	return u.Problems.Any(u.endsOverBridge) || objects.Direct.Any(u.endsOverBridge)
}

func (u *upgrade) endsOverBridge(problem Problem) bool {
	if problem.Kind == KindManagedFields && u.KeepManagers && u.Migrated {
		return false
	}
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

// addBridges gives each bridge a stage of its own. References move before the migration, since its trim lets the release in.
func (u *upgrade) addBridges() {
	for stage, bridge := range u.Objects.Bridges {
		storage := bridge.Server.Storage().Name
		next := bridge.CRD
		if u.Begun || !SameCRD(u.current, next) { // A CRD that serves as its own bridge is left as it is.
			next = withMetadataOf(u.applied, guarded(next, u.applied, u.Objects.Carried))
		}
		if !SameCRD(u.current, next) {
			served := strings.Join(bridge.Server.ServedVersions(), ", ")
			u.plan.add(stage, Step{
				Action:  ApplyBridge,
				CRD:     next,
				Changes: fmt.Sprintf("Apply a bridge CRD that serves %s and stores %s", served, storage),
			})
		}
		if crdmodel.From(u.applied).Serves(storage) {
			u.plan.Convert = bridge.Server.ManifestsTo(storage)
		}
		u.outdated = u.plan.addMove(stage, u.outdated, u.applied, storage, bridge.Server)
		u.plan.add(stage, migration(u.Objects.Count, storage, u.Objects.DepartingManagers))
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
