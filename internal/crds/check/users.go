package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	// recently is how long after its last write a manager is taken to use a version still.
	recently = time.Hour
	// listenPeriod is how long the API servers' counters are watched for requests.
	listenPeriod = 2 * time.Second

	remedyUpgrade = "kubectl svm upgrade moves them"
	remedyClients = "Update those clients first: they can move while a release that serves both versions is installed"
	remedyUnseen  = "Run this as a user who may read those"
	remedyUnread  = "Run this again once those can be listed. kubectl svm status names the cause"
)

// traffic is what clients ask of the API servers.
type traffic struct {
	before, after map[schema.GroupVersionResource]apiservers.Traffic
	// gap says which servers were not heard, and blind that none was.
	gap   string
	blind bool
}

// listen must come before our own reads, which would count too.
func (s *servers) listen(ctx context.Context, resources []schema.GroupVersionResource) (t traffic) {
	if len(resources) == 0 {
		return t
	}
	scrape, err := s.scrape()
	if err == nil && scrape.NoMetrics {
		return traffic{gap: scrape.Gap, blind: true}
	}
	count := func() (map[schema.GroupVersionResource]apiservers.Traffic, error) { return scrape.Traffic(ctx) }
	if err == nil {
		t.before, err = apierror.Retried(ctx, count)
		t.after, t.gap = t.before, scrape.Gap
	}
	if err == nil && slices.ContainsFunc(resources, func(r schema.GroupVersionResource) bool { return t.before[r] != apiservers.Traffic{} }) {
		if err = poll.Sleep(ctx, s.clock, listenPeriod); err == nil {
			t.after, err = apierror.Retried(ctx, count)
		}
	}
	if err != nil {
		return traffic{gap: err.Error(), blind: true}
	}
	return t
}

// unserved returns the versions that clients can use today, and could not.
func unserved(live, next *crdmodel.Definition) []string {
	return slices.DeleteFunc(live.ServedVersions(), next.Serves)
}

// judgeTraffic passes over lists and watches of the preferred version: the garbage collector and its like follow discovery.
func judgeTraffic(c crdmodel.Comparison, t traffic) (problems []problem) {
	departing := unserved(c.Live, c.Next)
	if len(departing) == 0 {
		return nil
	}
	if t.blind {
		return []problem{{verdict: verdict.Unknown, reason: ReasonNotSeen, remedy: remedyUnseen, message: "clients that still call " + list(departing) + " were not seen: " + t.gap}}
	} else if t.gap != "" {
		problems = append(problems, problem{verdict: verdict.Unknown, reason: ReasonNotSeen, remedy: remedyUnseen, message: "the clients of some API servers were not seen: " + t.gap})
	}
	preferred := slices.MaxFunc(c.Live.ServedVersions(), version.CompareKubeAwareVersionStrings)
	for _, name := range departing {
		before, after := t.before[c.Live.Resource(name)], t.after[c.Live.Resource(name)]
		p := problem{verdict: verdict.Unsafe, reason: ReasonClientsInUse, remedy: remedyClients}
		switch {
		case after.Others > before.Others, name != preferred && after.Lists > before.Lists:
			p.message = fmt.Sprintf("clients are calling %s now, and would get 404. apiserver_request_total counts them, and the audit log names them", name)
		case name != preferred && after.Watches > 0:
			p.message = fmt.Sprintf("clients are watching %s now, and would get 404. apiserver_longrunning_requests counts them, and the audit log names them", name)
		case after.Others > 0:
			p = problem{verdict: verdict.Fine, reason: ReasonClientsInUse, message: fmt.Sprintf("%s has been called since the API servers started, though not while this check listened", name)}
		default:
			continue
		}
		problems = append(problems, p)
	}
	return problems
}

// unservedManagers finds the managers whose version stays in the CRD, and is no longer served.
func (t trial) unservedManagers(now time.Time) (problems []problem) {
	for _, entry := range t.shown.GetManagedFields() {
		manager := crdmodel.ManagerOf(entry)
		if !t.live.Serves(manager.Version) || !t.next.Has(manager.Version) || t.next.Serves(manager.Version) {
			continue
		}
		p := problem{verdict: verdict.Fine, reason: ReasonClientsInUse, past: true, message: fmt.Sprintf("%q last wrote through %s, over an hour ago. If it still runs, it would get 404", manager.Name, manager.Version)}
		if entry.Time != nil && now.Sub(entry.Time.Time) < recently {
			p.verdict, p.remedy, p.message = verdict.Unsafe, remedyClients, fmt.Sprintf("%q has written through %s within the last hour, and would get 404", manager.Name, manager.Version)
		}
		problems = append(problems, p)
	}
	return problems
}

// earlierWriters finds the managers whose last write was through a version that would no longer be served.
func (t trial) earlierWriters() (problems []problem) {
	for _, manager := range crdmodel.ManagersOutside(t.shown.GetManagedFields(), t.next.ServedVersions()...) {
		if t.live.Serves(manager.Version) {
			problems = append(problems, problem{
				verdict: verdict.Fine,
				reason:  ReasonClientsInUse,
				message: fmt.Sprintf("%q last wrote through %s, and gets 404 there afterwards", manager.Name, manager.Version),
			})
		}
	}
	return problems
}

// judgeReferences takes the references to versions that a CRD does not serve, and what the scan for them missed.
func judgeReferences(outdated references.To, scan references.Found) objectsByProblem {
	problems := objectsByProblem{}
	for _, child := range outdated.Children {
		if child.Version != "" {
			problems.add(child.String(), []problem{{verdict: verdict.Blocked, reason: ReasonOwnerReferences, remedy: remedyUpgrade,
				message: fmt.Sprintf("ownerReferences name %s: without that version, these children are never garbage-collected", child.Version)}})
		}
	}
	for _, record := range withObjects(outdated.Records) {
		problems.add(record.String(), []problem{{verdict: verdict.Blocked, reason: ReasonHelmRecords, remedy: remedyUpgrade, message: fmt.Sprintf(
			"the records of the Helm release %s name %s: without that version, helm upgrade, rollback and uninstall fail with \"no matches for kind\"", record.Release, list(versionsOf([]references.Record{record})))}})
	}
	for _, p := range notScanned(scan) {
		problems[p] = affected{}
	}
	return problems
}

func notScanned(scan references.Found) (problems []problem) {
	const notSeen = "ownerReferences and Helm's records were not seen "
	if len(scan.Forbidden) > 0 {
		problems = append(problems, problem{
			verdict: verdict.Unknown,
			reason:  ReasonNotSeen,
			message: notSeen + "where you have no permission: " + list(scan.Forbidden),
			remedy:  remedyUnseen,
		})
	}
	if len(scan.Unreadable) > 0 {
		problems = append(problems, problem{
			verdict: verdict.Unknown,
			reason:  ReasonNotSeen,
			message: notSeen + "in what cannot be read: " + list(scan.Unreadable),
			remedy:  remedyUnread,
		})
	}
	for _, doubt := range scan.Doubts {
		problems = append(problems, problemOf(doubt))
	}
	return problems
}

func withObjects(records []references.Record) []references.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r references.Record) bool { return len(r.Objects) == 0 })
}

func releasesOf(records []references.Record) (names []string) {
	for _, record := range records {
		names = append(names, record.Release)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func versionsOf(records []references.Record) (names []string) {
	for _, record := range records {
		for _, object := range record.Objects {
			names = append(names, versionOf(object))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
