package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// facts are all that was gathered about one CRD.
type facts struct {
	manifest manifests.CRD
	// installed is the CRD as the cluster has it, and live is that without our guards. Both are nil if it is not there.
	installed, live *crdmodel.CRD
	// begun means that an upgrade has changed it already.
	begun bool
	mode  plan.Mode
	// surroundings has the problems of what comes with the CRD, and of how it is installed.
	surroundings plan.Problems
	// leftToHelm is as in plan.Facts.
	leftToHelm bool
	// brought is the admission configuration that the release installs or deletes.
	brought broughtPolicies
	// refusals come from the API server's validation.
	refusals []plan.Problem
	// objects is nil if they were not read.
	objects *inspection
	// scan is nil unless a version departs.
	scan *references.Found
	// references are those that the scan found for this CRD.
	references references.To
	traffic    traffic
	// doubts say why the lists of the objects may not be whole.
	doubts []plan.Problem
}

// judge is a pure function. The verdict is Fine only if the CRD is new, or every object was seen.
func judge(f facts) Report {
	report := Report{
		Name:      f.manifest.Name,
		Source:    f.manifest.Source,
		Installed: f.live != nil,
		Verdict:   verdict.Unknown,
		Plan:      plan.Upgrade(f.forPlan()),
	}
	allSeen := f.objects != nil && f.objects.complete
	if f.live == nil || allSeen {
		report.Verdict = verdict.Fine
	}
	problems := f.problemsOfCRD()
	maps.Copy(problems, f.surroundings)
	if f.objects != nil {
		f.judgeObjects(&report, problems)
	}
	for _, problem := range problems.Sorted() {
		report.Verdict = verdict.Worse(report.Verdict, problem.Verdict)
		report.Findings = append(report.Findings, problem.FindingAbout(problems[problem]))
		if problem.OnlyForApply && (problem.Kind == plan.KindHelmSkips || problem.Kind == plan.KindHelmRefuses) {
			report.HelmNeedsUpgrade = true
		}
		remedy := Remedy(problem.Finding())
		if remedy != "" && !slices.Contains(report.Remedies, remedy) {
			report.Remedies = append(report.Remedies, remedy)
		}
	}
	return report
}

// judgeObjects adds the problems of the objects and their users, and advises a migration if one would help.
func (f facts) judgeObjects(report *Report, problems plan.Problems) {
	in := f.objects
	report.Objects = in.objects.Count
	report.RestsOn = in.restsOn(f.scan != nil)
	maps.Copy(problems, in.problems)
	if in.needsRelabel {
		maps.Copy(problems, in.ofRelabel)
	}
	if in.advisesRelabel() || problems.Any(func(problem plan.Problem) bool { return problem.NeedsMigration }) {
		maps.Copy(problems, in.ofDefaultRelabel)
		report.Command, report.Remedies = in.migration()
	}
	if report.Command != nil {
		maps.Copy(problems, in.ofMigration)
	}
	maps.Copy(problems, f.users())
	if in.rehearsal != nil && (in.countOnly || in.change.StorageRemoved) { // Only the bridges show what becomes of the values.
		maps.Copy(problems, in.rehearsal.problemsOfValues())
	}
	// An object that is invalid can be corrected, and the bridge then works.
	if !slices.ContainsFunc(report.Plan.Obstacles, func(obstacle verdict.Finding) bool { return obstacle.Kind != plan.KindInvalid }) {
		markBridged(problems)
	}
}

// forPlan returns what the planner goes by.
func (f facts) forPlan() plan.Facts {
	known := plan.Facts{
		Release:      f.manifest.CustomResourceDefinition,
		Installed:    f.installed,
		Begun:        f.begun,
		Mode:         f.mode,
		Surroundings: f.surroundings,
		LeftToHelm:   f.leftToHelm,
		Problems:     f.problemsOfCRD(),
		References:   f.references,
	}
	in := f.objects
	if in == nil {
		return known
	}
	known.Objects = &plan.Objects{
		Count:             in.objects.Count,
		Live:              in.live,
		Next:              in.next,
		LiveWithWebhook:   in.liveWithWebhook,
		Direct:            in.problems,
		OverBridges:       plan.Problems{},
		Removal:           in.removal,
		WrongTypes:        in.wrongTypes,
		DepartingManagers: in.departingManagers,
		Users:             f.users(),
		Writers:           in.writers,
		MeetAdmission:     f.meetsAdmission(),
	}
	if in.rehearsal != nil {
		known.Objects.Bridges = in.rehearsal.bridges
		known.Objects.Carried = in.rehearsal.carried()
		maps.Copy(known.Objects.OverBridges, in.rehearsal.problems)
		maps.Copy(known.Objects.OverBridges, in.ofOwners)
	}
	return known
}

func (f facts) meetsAdmission() bool {
	if f.scan == nil || len(f.scan.Forbidden) > 0 || len(f.scan.Unreadable) > 0 {
		return true
	}
	return slices.ContainsFunc(f.scan.Policies, func(policy references.Policy) bool { return policy.Concerns(f.objects.change.Live) })
}

// Remedy words a finding's remedy for check. It names --allow-unsafe only where the harm is a matter of judgement,
// and never beside a certain loss.
func Remedy(finding verdict.Finding) string {
	switch {
	case finding.Remedy.Action == "":
		return ""
	case finding.Kind == plan.KindClientsInUse, plan.IsGapInEvidence(finding.Kind):
		return finding.Remedy.Action + ". To go on regardless, add " + plan.FlagAllowUnsafe + "."
	}
	return finding.Remedy.Action + "."
}

// users returns what else names a departing version, and what may have been missed.
func (f facts) users() plan.Problems {
	problems := plan.Problems{}
	problems.AddOfCRD(f.doubts...)
	if f.scan == nil {
		return problems
	}
	maps.Copy(problems, judgeReferences(f.references, *f.scan))
	maps.Copy(problems, judgePolicies(f.objects.change, f.scan.Policies, f.brought))
	maps.Copy(problems, f.objects.ofClients)
	problems.AddOfCRD(judgeTraffic(f.objects.change, f.traffic)...)
	return problems
}

// markBridged lowers the lack of a shared version from Incompatible to Blocked, for a plan that bridges it.
func markBridged(problems plan.Problems) {
	for problem, objects := range problems {
		if problem.Kind == plan.KindNoSharedVersion && problem.Verdict == verdict.Incompatible {
			delete(problems, problem)
			problem.Verdict = verdict.Blocked
			problems[problem] = objects
		}
	}
}

// problemsOfCRD returns those that no single object causes.
func (f facts) problemsOfCRD() plan.Problems {
	found := slices.Clone(f.refusals)
	for _, unknown := range f.manifest.UnknownFields {
		found = append(found, plan.Problem{
			Verdict: verdict.Unsafe,
			Kind:    plan.KindInvalidCRD,
			Message: unknown + ": kubectl's apply is refused for it, and other clients drop it",
		})
	}
	if f.live == nil {
		found = append(found, unusableCABundle(crdmodel.From(f.manifest.CustomResourceDefinition))...)
	} else if f.live.DeletionTimestamp != nil {
		found = append(found, releaseOntoDeletion())
	}
	var allObjects plan.Affected
	if in := f.objects; in != nil {
		if len(f.refusals) == 0 {
			found = slices.Concat(found, judgeVersions(in.change), leftoverWebhook(in.change))
		}
		if in.err != nil {
			found = append(found, unread(in.err))
		}
		if in.countOnly {
			allObjects = in.objects
		}
	}
	problems := plan.Problems{}
	for _, problem := range found {
		if problem.Verdict == verdict.Incompatible {
			problems[problem] = allObjects
		} else {
			problems.AddOfCRD(problem)
		}
	}
	return problems
}

// judgeVersions returns what the two definitions alone say against the change.
func judgeVersions(change crdmodel.Comparison) []plan.Problem {
	removed := strings.Join(change.RemovedStored, ", ")
	switch {
	case len(change.Shared) == 0:
		offered := strings.Join(change.Next.VersionNames(), ", ")
		return []plan.Problem{{
			Verdict: verdict.Incompatible,
			Kind:    plan.KindNoSharedVersion,
			Message: fmt.Sprintf("the cluster stores %s and the new CRD has only %s, so it cannot be applied as it is", removed, offered),
		}}
	case change.StorageRemoved:
		return []plan.Problem{{
			Verdict: verdict.Blocked,
			Kind:    plan.KindStorageVersionRemoved,
			Message: change.Live.Storage().Name + " is removed, but is still the storage version",
		}}
	case len(change.RemovedStored) > 0:
		return []plan.Problem{{
			Verdict:        verdict.Blocked,
			Kind:           plan.KindStoredVersionRemoved,
			Message:        fmt.Sprintf("the new CRD drops %s, which status.storedVersions still lists", removed),
			NeedsMigration: true,
		}}
	}
	return nil
}

func unread(err error) plan.Problem {
	problem := notChecked("the objects could not be checked: " + apierror.Message(err))
	switch {
	case isWebhookUntrusted(err):
		problem.Remedy = remedyCABundle
	case isFailedConversion(err):
		problem.Remedy = "kubectl svm status names the cause, and kubectl svm repair mends it"
	}
	return problem
}

func notChecked(message string) plan.Problem {
	return plan.Problem{Verdict: verdict.Unknown, Kind: plan.KindNotChecked, Message: message}
}

// migration returns the arguments of the command that migrates, or else what must come first.
func (in *inspection) migration() (command, remedies []string) {
	live := in.change.Live
	switch {
	case in.change.StorageRemoved: // It would write the very version that goes.
		return nil, nil
	case live.Metadata.DeletionTimestamp != nil, len(in.ofDefaultRelabel) > 0: // Those have remedies of their own.
		return nil, nil
	case !live.Storage().Served:
		const remedy = "A migration is needed, and writes through the storage version. First serve %s, and then check again."
		return nil, []string{fmt.Sprintf(remedy, live.Storage().Name)}
	case in.hidden != "":
		const remedy = "A migration is needed, and could not see the fields that only %s has. " +
			"First serve %[1]s, or add --etcd-servers, and then check again."
		return nil, []string{fmt.Sprintf(remedy, in.hidden)}
	}
	command = []string{"migrate", live.Metadata.Name}
	if in.advisesRelabel() {
		command = append(command, "--managed-fields=Relabel")
	}
	if in.ofMigration.Any(func(problem plan.Problem) bool { return problem.Kind == plan.KindPruned && !problem.Guessed }) {
		command = append(command, "--dry-run", "--pruning=Allow") // A loss is never the first advice.
	}
	return command, nil
}

func (in *inspection) advisesRelabel() bool { return in.needsRelabel && len(in.ofRelabel) == 0 }
