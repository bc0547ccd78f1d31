package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// facts are all that was gathered about one CRD.
type facts struct {
	manifest manifests.CRD
	// installed is the CRD as the cluster has it, and live is that without our guards. Both are nil if it is not there.
	installed, live *CRD
	// begun means that an upgrade has changed it already.
	begun bool
	// refusals come from the API server's validation.
	refusals []problem
	// objects is nil if they were not read.
	objects *inspection
	// scan is nil unless a version departs. references are those that it found for this CRD.
	scan       *references.Found
	references references.To
	traffic    traffic
	// doubts say why the lists of the objects may not be whole.
	doubts []problem
}

// judge is a pure function. The verdict is Fine only if the CRD is new, or every object was seen.
func judge(f facts) Report {
	report := Report{Name: f.manifest.Name, Source: f.manifest.Source, Installed: f.live != nil, Verdict: verdict.Unknown, Plan: plan(f)}
	if f.live == nil || f.objects != nil && f.objects.complete {
		report.Verdict = verdict.Fine
	}
	problems := f.problems()
	if in := f.objects; in != nil {
		report.Objects, report.RestsOn = in.objects.count, in.restsOn(f.scan != nil)
		if in.needsRelabel {
			maps.Copy(problems, in.ofRelabel)
		}
		if in.advisesRelabel() || slices.ContainsFunc(problems.sorted(), func(p problem) bool { return p.migrate }) {
			maps.Copy(problems, in.ofDefaultRelabel)
			report.Command, report.Remedies = in.migration()
		}
		if report.Command != nil {
			maps.Copy(problems, in.ofMigration)
		}
		problems.addAll(f.users())
		if len(report.Plan.Obstacles) == 0 {
			problems.bridged()
		}
	}
	for _, p := range problems.sorted() {
		report.Verdict = verdict.Worse(report.Verdict, p.verdict)
		finding := p.finding(problems[p])
		if p.onlyForApply {
			finding.Remedy.Command = webhookRemoval(report.Name)
		}
		report.Findings = append(report.Findings, finding)
		if remedy := p.remedyInCheck(); remedy != "" && !slices.Contains(report.Remedies, remedy) {
			report.Remedies = append(report.Remedies, remedy)
		}
	}
	return report
}

// remedyInCheck names --allow-unsafe only where the harm is a matter of judgement, and never beside a certain loss.
func (p problem) remedyInCheck() string {
	switch {
	case p.remedy == "":
		return ""
	case p.reason == ReasonClientsInUse, isGapInEvidence(p.reason):
		return p.remedy + ". " + FlagAllowUnsafe + " goes on without."
	}
	return p.remedy + "."
}

// users returns what else names a departing version, and what may have been missed.
func (f facts) users() objectsByProblem {
	problems := objectsByProblem{}
	for _, p := range f.doubts {
		problems[p] = affected{}
	}
	if f.scan == nil {
		return problems
	}
	problems.addAll(judgeReferences(f.references, *f.scan))
	problems.addAll(f.objects.ofClients)
	for _, p := range judgeTraffic(f.objects.change, f.traffic) {
		problems[p] = affected{}
	}
	return problems
}

// bridged notes that there is a way, although the CRDs share no version.
func (o objectsByProblem) bridged() {
	for p, objects := range o {
		if p.reason == ReasonNoSharedVersion && p.verdict == verdict.Incompatible {
			delete(o, p)
			p.verdict = verdict.Blocked
			o[p] = objects
		}
	}
}

func (f facts) problems() objectsByProblem {
	problems, ofCRD := objectsByProblem{}, slices.Clone(f.refusals)
	for _, unknown := range f.manifest.UnknownFields {
		ofCRD = append(ofCRD, problem{verdict: verdict.Unsafe, reason: ReasonInvalidCRD, message: unknown + ": kubectl's apply is refused for it, and other clients drop it"})
	}
	if f.live == nil {
		ofCRD = append(ofCRD, unusableCABundle(crdmodel.From(f.manifest.CustomResourceDefinition))...)
	} else if f.live.DeletionTimestamp != nil {
		ofCRD = append(ofCRD, releaseOntoDeletion())
	}
	var all affected
	if in := f.objects; in != nil {
		maps.Copy(problems, in.problems)
		if len(f.refusals) == 0 {
			ofCRD = slices.Concat(ofCRD, judgeVersions(in.change), leftoverWebhook(in.change))
		}
		if in.err != nil {
			ofCRD = append(ofCRD, unread(in.err))
		}
		if in.countOnly {
			all = in.objects
		}
	}
	for _, p := range ofCRD {
		problems[p] = affected{}
		if p.verdict == verdict.Incompatible {
			problems[p] = all
		}
	}
	return problems
}

// judgeVersions returns what the two definitions alone say against the change.
func judgeVersions(c crdmodel.Comparison) []problem {
	removed := strings.Join(c.RemovedStored, ", ")
	switch {
	case len(c.Shared) == 0:
		return []problem{{
			verdict: verdict.Incompatible, reason: ReasonNoSharedVersion,
			message: fmt.Sprintf("the cluster stores %s and the new CRD has only %s, so it cannot be applied as it is", removed, strings.Join(c.Next.VersionNames(), ", ")),
		}}
	case c.StorageRemoved:
		return []problem{{
			verdict: verdict.Blocked, reason: ReasonStorageVersionRemoved, message: c.Live.Storage().Name + " is removed, but is still the storage version",
		}}
	case len(c.RemovedStored) > 0:
		return []problem{{verdict: verdict.Blocked, reason: ReasonStoredVersionRemoved, migrate: true, message: fmt.Sprintf("the new CRD drops %s, which status.storedVersions still lists", removed)}}
	}
	return nil
}

func unread(err error) problem {
	p := problem{verdict: verdict.Unknown, reason: ReasonNotChecked, message: "the objects could not be checked: " + apierror.Message(err)}
	if lostVersion(err) != "" || isWebhookGone(err) {
		p.remedy = "kubectl svm status names the cause, and kubectl svm repair mends it"
	}
	return p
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
		return nil, []string{fmt.Sprintf("A migration is needed, and writes through the storage version. First serve %s, and then check again.", live.Storage().Name)}
	case in.hidden != "":
		return nil, []string{fmt.Sprintf("A migration is needed, and could not see the fields that only %s has. First serve %[1]s, or add --etcd-servers, and then check again.", in.hidden)}
	}
	command = []string{"migrate", live.Metadata.Name}
	if in.advisesRelabel() {
		command = append(command, "--managed-fields=Relabel")
	}
	if slices.ContainsFunc(in.ofMigration.sorted(), func(p problem) bool { return p.reason == ReasonPruned && !p.guessed }) {
		command = append(command, "--dry-run", "--pruning=Allow") // A loss is never the first advice.
	}
	return command, nil
}

func (in *inspection) advisesRelabel() bool { return in.needsRelabel && len(in.ofRelabel) == 0 }

// restsOn says where the stored forms came from, and what was taken on trust.
func (in *inspection) restsOn(scanned bool) (evidence []string) {
	if in.countOnly || in.objects.count == 0 {
		return nil
	}
	if in.fromEtcd > 0 {
		evidence = append(evidence, "the objects as etcd holds them")
	}
	if in.fromEtcd < in.objects.count {
		text := "the objects as the API serves them, and status.storedVersions for the versions in which they are stored. "
		if in.encrypted > 0 {
			evidence = append(evidence, text+"In etcd they are encrypted")
		} else {
			evidence = append(evidence, text+"etcd was not read (--etcd-servers)")
		}
	}
	switch {
	case !in.change.Next.ConvertsByWebhook():
	case in.next.convert != nil:
		evidence = append(evidence, "the answers of the conversion webhook that is running now")
	case in.change.SameConversion():
		evidence = append(evidence, "the conversion webhook going on as it converts today. The new release's was not called (--call-webhook)")
	}
	if scanned {
		evidence = append(evidence, "managedFields and the API servers' request counters for who uses a version, and every resource's ownerReferences and Helm's records")
	}
	return append(evidence, "admission letting the release and the objects through, which was not tried")
}
