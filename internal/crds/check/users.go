package check

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	// recently is how long after its last write a manager is taken to use a version still.
	recently = time.Hour

	remedyUpgrade = "Run kubectl svm upgrade, which moves them to a version that stays"
	remedyClients = "Update those clients first. If the release itself replaces them, as it does an operator, " +
		"run kubectl svm upgrade with --prepare, and then install the release"
	remedyUnseen = "Run this as a user who may read what was not seen"
	remedyUnread = "Run this again once those can be listed. kubectl svm status names the cause"
)

// unservedResources returns the resource in each version that a change stops serving.
func unservedResources(change crdmodel.Comparison) []schema.GroupVersionResource {
	var resources []schema.GroupVersionResource
	for _, name := range change.Unserved() {
		resources = append(resources, change.Live.Resource(name))
	}
	return resources
}

func notSeen(message, remedy string) plan.Problem {
	return plan.Problem{Verdict: verdict.Unknown, Kind: plan.KindNotSeen, Message: message, Remedy: remedy}
}

// judgeTraffic passes over lists and watches of the preferred version: the garbage collector and its like follow discovery.
func judgeTraffic(change crdmodel.Comparison, heard traffic) []plan.Problem {
	departing := change.Unserved()
	if len(departing) == 0 {
		return nil
	}
	if heard.blind {
		return []plan.Problem{notSeen("clients that still call "+plan.List(departing)+" were not seen: "+heard.gap, remedyUnseen)}
	}
	var problems []plan.Problem
	if heard.gap != "" {
		problems = append(problems, notSeen("the clients of some API servers were not seen: "+heard.gap, remedyUnseen))
	}
	preferred := change.Live.PreferredVersion()
	for _, name := range departing {
		before := heard.before[change.Live.Resource(name)]
		after := heard.after[change.Live.Resource(name)]
		problem := plan.Problem{Verdict: verdict.Unsafe, Kind: plan.KindClientsInUse, Remedy: remedyClients, UntilInstalled: true}
		switch {
		case after.Others > before.Others, name != preferred && after.Lists > before.Lists:
			problem.Message = fmt.Sprintf("clients are calling %s now, and would get 404. "+
				"apiserver_request_total counts them, and the audit log names them", name)
		case name != preferred && after.Watches > 0:
			problem.Message = fmt.Sprintf("clients are watching %s now, and would get 404. "+
				"apiserver_longrunning_requests counts them, and the audit log names them", name)
		case after.Others > 0:
			problem = plan.Problem{
				Verdict: verdict.Fine,
				Kind:    plan.KindClientsInUse,
				Message: name + " has been called since the API servers started, though not while this check listened",
			}
		default:
			continue
		}
		problems = append(problems, problem)
	}
	return problems
}

// unservedManagers finds the managers whose version stays in the CRD, but ceases to be served.
func (t trial) unservedManagers(now time.Time) []plan.Problem {
	var problems []plan.Problem
	for _, entry := range t.shown.GetManagedFields() {
		manager := crdmodel.ManagerOf(entry)
		if !t.live.Serves(manager.Version) || !t.next.Has(manager.Version) || t.next.Serves(manager.Version) {
			continue
		}
		problem := plan.Problem{
			Verdict: verdict.Fine,
			Kind:    plan.KindClientsInUse,
			Message: fmt.Sprintf("%q last wrote through %s, over an hour ago. If it still runs, it would get 404", manager.Name, manager.Version),
			Past:    true,
		}
		if entry.Time != nil && now.Sub(entry.Time.Time) < recently {
			problem.Verdict = verdict.Unsafe
			problem.Message = fmt.Sprintf("%q has written through %s within the last hour, and would get 404", manager.Name, manager.Version)
			problem.Remedy = remedyClients
		}
		problems = append(problems, problem)
	}
	return problems
}

// earlierWriters finds the managers whose last write was through a version that ceases to be served.
func (t trial) earlierWriters() []plan.Problem {
	var problems []plan.Problem
	for _, manager := range crdmodel.ManagersOutside(t.shown.GetManagedFields(), t.next.ServedVersions()...) {
		if t.live.Serves(manager.Version) {
			problems = append(problems, plan.Problem{
				Verdict: verdict.Fine,
				Kind:    plan.KindClientsInUse,
				Message: fmt.Sprintf("%q last wrote through %s, and gets 404 there afterwards", manager.Name, manager.Version),
			})
		}
	}
	return problems
}

// judgeReferences takes the references to versions that a CRD does not serve, and what the scan for them missed.
func judgeReferences(outdated references.To, scan references.Found) plan.Problems {
	problems := plan.Problems{}
	for _, child := range outdated.Children {
		if child.IsHalfMoved() {
			continue
		}
		problems.Add(child.String(), plan.Problem{
			Verdict: verdict.Blocked,
			Kind:    plan.KindOwnerReferences,
			Message: fmt.Sprintf("ownerReferences name %s: without that version, these children are never garbage-collected", child.Version),
			Remedy:  remedyUpgrade,
		})
	}
	for _, record := range outdated.Records.WithObjects() {
		versions := plan.List(references.Records{record}.Versions())
		problems.Add(record.String(), plan.Problem{
			Verdict: verdict.Blocked,
			Kind:    plan.KindHelmRecords,
			Message: fmt.Sprintf("the records of the Helm release %s name %s: "+
				`without that version, helm upgrade, rollback and uninstall fail with "no matches for kind"`, record.Release, versions),
			Remedy: remedyUpgrade,
		})
	}
	for _, release := range outdated.Records.WithObjects().Releases() {
		if slices.Contains(scan.HelmAtWork, release) {
			problems.AddOfCRD(plan.Problem{
				Verdict:        verdict.Unsafe,
				Kind:           plan.KindHelmAtWork,
				Message:        "Helm is at work on the release " + release + ", and at its end writes the old version into its records again",
				Remedy:         "Wait until helm status no longer says pending",
				UntilInstalled: true,
			})
		}
	}
	problems.AddOfCRD(notScanned(scan)...)
	return problems
}

func notScanned(scan references.Found) []plan.Problem {
	const prefix = "ownerReferences and Helm's records were not seen "
	var problems []plan.Problem
	if len(scan.Forbidden) > 0 {
		problems = append(problems, notSeen(prefix+"where you have no permission: "+plan.List(scan.Forbidden), remedyUnseen))
	}
	if len(scan.Unreadable) > 0 {
		problems = append(problems, notSeen(prefix+"in what cannot be read: "+plan.List(scan.Unreadable), remedyUnread))
	}
	for _, doubt := range scan.Doubts {
		problems = append(problems, problemOf(doubt))
	}
	return problems
}
