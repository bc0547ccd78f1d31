package dangling

import (
	"maps"
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/crds/apply"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// Report is for the metrics.
type Report struct {
	// Scanned is false until the first scan has ended, and Complete if the last one saw every resource.
	Scanned, Complete bool
	// Dangling counts, by CRD, the objects, records and policies that could not be mended.
	Dangling map[string]int
}

// agenda decides when to scan, and for which CRDs. It does no I/O. It need not be stored, since each start scans for all.
type agenda struct {
	crds map[string]crdState
	// awaited has the pending Helm releases, each with the CRDs to scan for when Helm has finished.
	awaited map[string][]string
	started bool
	// urgent means that there is news, so that the next scan does not wait for retryAt.
	urgent  bool
	retryAt time.Time
	// retries counts the scans since the last news.
	retries                int
	hasScanned, isComplete bool
}

type crdState struct {
	served     []string
	generation int64
	// open means that the next scan is for this CRD too.
	open bool
	// unscanned means that no scan has followed the start, or the end of a version.
	unscanned bool
	// changed means that it was seen to stop serving a version, and that no complete scan has followed.
	changed  bool
	dangling int
}

func newAgenda() agenda { return agenda{crds: map[string]crdState{}, awaited: map[string][]string{}} }

func (a *agenda) notice(installed []*crdmodel.Definition) {
	current := map[string]crdState{}
	for _, crd := range installed {
		if crd.Metadata.DeletionTimestamp != nil {
			continue
		}
		state := a.crds[crd.Metadata.Name]
		stoppedServing := slices.ContainsFunc(state.served, func(version string) bool { return !crd.Serves(version) })
		// A version may have come and gone between two looks.
		missedChange := a.started && crd.Metadata.Generation > state.generation+1
		mayBeMended := state.open && !slices.Equal(state.served, crd.ServedVersions())
		if stoppedServing || missedChange || !a.started {
			state.open = true
			state.unscanned = true
		}
		if stoppedServing || missedChange || mayBeMended {
			a.haveNews()
		}
		state.changed = state.changed || stoppedServing
		state.served = crd.ServedVersions()
		state.generation = crd.Metadata.Generation
		current[crd.Metadata.Name] = state
	}
	a.crds = current
	if !a.started {
		a.started = true
		a.haveNews()
	}
}

func (a *agenda) haveNews() {
	a.urgent = true
	a.retries = 0
}

func (a *agenda) helmHasFinished(release string) {
	for _, name := range a.awaited[release] {
		if state, installed := a.crds[name]; installed {
			state.open = true
			a.crds[name] = state
			a.haveNews()
		}
	}
	delete(a.awaited, release)
}

func (a *agenda) open() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.crds)), func(name string) bool { return !a.crds[name].open })
}

func (a *agenda) isDue(now time.Time) bool {
	return len(a.open()) > 0 && (a.urgent || !now.Before(a.retryAt))
}

func (a *agenda) nextLook(now time.Time) (wait time.Duration, needed bool) {
	wait = max(a.retryAt.Sub(now), 0)
	switch {
	case len(a.awaited) == 0:
		return wait, len(a.open()) > 0
	case len(a.open()) == 0:
		return helmPeriod, true
	default:
		return min(wait, helmPeriod), true
	}
}

func (a *agenda) failed(now time.Time, backoff time.Duration) {
	a.hasScanned = true
	a.isComplete = false
	a.backOff(now, backoff)
}

func (a *agenda) backOff(now time.Time, backoff time.Duration) {
	a.urgent = false
	a.retryAt = now.Add(backoff << min(a.retries, maxDoublings))
	a.retries++
}

// scanned closes a CRD only when a scan has seen everything, and found nothing.
func (a *agenda) scanned(result apply.Mended, now time.Time, backoff time.Duration) {
	a.hasScanned = true
	a.isComplete = len(result.Missed) == 0
	anyMoved := false
	for _, name := range a.open() {
		state := a.crds[name]
		mended := result.ByCRD[name]
		awaited := mended.Postponed
		if state.unscanned { // At its end Helm writes again the records that it read at its start, even if they have moved since.
			awaited = slices.Concat(awaited, result.HelmAtWork)
		}
		for _, release := range awaited {
			a.awaited[release] = append(a.awaited[release], name)
		}
		moved := mended.Children+mended.Records > 0
		anyMoved = anyMoved || moved
		state.dangling = len(mended.Left) + len(mended.Policies)
		state.open = moved || state.dangling > 0 || !a.isComplete
		state.changed = state.changed && !a.isComplete
		state.unscanned = false
		a.crds[name] = state
	}
	first := a.retries == 0
	a.backOff(now, backoff)
	if anyMoved && first { // An old operator may have written more in the meantime.
		a.retryAt = now.Add(batchPeriod)
	}
}

func (a *agenda) report() Report {
	report := Report{Scanned: a.hasScanned, Complete: a.isComplete || len(a.open()) == 0, Dangling: map[string]int{}}
	for name, state := range a.crds {
		if state.dangling > 0 {
			report.Dangling[name] = state.dangling
		}
	}
	return report
}
