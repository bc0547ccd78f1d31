package migrator

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// compactResult is a result in little space, since there is one for each object.
type compactResult struct {
	outcome                     writer.Outcome
	mutated, relabelled, pruned bool
	// asListed means that the object is in the new form at its listed resourceVersion.
	asListed bool
}

func compact(listed gcmonitor.Object, r writer.Result) compactResult {
	found := func(reason string) bool {
		return r.Outcome != writer.Failed && slices.ContainsFunc(r.Notes, func(note writer.Note) bool { return note.Reason == reason })
	}
	return compactResult{
		outcome:    r.Outcome,
		mutated:    found(FindingMutated),
		relabelled: r.Relabelled,
		pruned:     found(FindingPruned),
		asListed:   r.ResourceVersion == listed.ResourceVersion(),
	}
}

func (c *Counts) add(r compactResult, n int64) {
	count := func(counter *int64, applies bool) {
		if applies {
			*counter += n
		}
	}
	count(&c.Rewritten, r.outcome == writer.Rewritten)
	count(&c.Current, r.outcome == writer.Current)
	count(&c.Superseded, r.outcome == writer.Superseded)
	count(&c.Deleted, r.outcome == writer.Deleted)
	count(&c.Failed, r.outcome == writer.Failed)
	count(&c.Mutated, r.mutated)
	count(&c.Relabelled, r.relabelled)
	count(&c.Pruned, r.pruned)
}

// tracker keeps the results of one pass, which finish in any order. It holds one window of the list.
type tracker struct {
	mu sync.Mutex
	// objects has, in key order, what earlier windows left unsettled, and then the present one.
	objects []gcmonitor.Object
	results []compactResult
	// complete is false if some objects could not be listed, so that no key has all before it done.
	complete bool
	// unlisted is the estimate of the objects in later windows, which is part of the total.
	unlisted int64
	// unwritten has the objects that were found in the new form, and are not past the watermark.
	unwritten stateSet
	counts    Counts
	failures  []ObjectReport
	findings  []ObjectReport
	// saved is the checkpoint, which accounts for objects[:frontier].
	saved    checkpoint
	frontier int
	stopLog  stopLog
}

// newTracker takes the first window of what base leaves to do, which has all that failed before.
func newTracker(base checkpoint, first gcmonitor.Snapshot, complete bool) *tracker {
	if complete {
		failedBefore := len(base.Retry)
		base.Retry = slices.DeleteFunc(slices.Clone(base.Retry), func(key string) bool {
			_, found := search(first.Objects, key)
			return !found
		})
		base.Counts.Deleted += int64(failedBefore - len(base.Retry))
	}
	base.Counts.Total = base.Counts.Done()
	t := &tracker{findings: base.Findings, stopLog: stopLog{inherited: base.History.Stops}, counts: base.Counts, saved: base}
	t.advance(first, complete)
	return t
}

// advance forgets the objects that the checkpoint has as done, takes in a window, and returns the index of its first object.
func (t *tracker) advance(window gcmonitor.Snapshot, complete bool) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	var objects []gcmonitor.Object
	var results []compactResult
	for i, result := range t.results {
		if i >= t.frontier || result.outcome == writer.Failed {
			objects = append(objects, t.objects[i])
			results = append(results, result)
		}
	}
	t.frontier -= len(t.objects) - len(objects)
	t.objects = append(objects, window.Objects...)
	t.results = append(results, make([]compactResult, len(window.Objects))...)
	t.counts.Total += int64(len(window.Objects)) + window.Remaining - t.unlisted
	t.saved.Counts.Total = t.counts.Total
	t.unlisted = window.Remaining
	t.complete = complete
	return len(objects)
}

func search(objects []gcmonitor.Object, key string) (int, bool) {
	return slices.BinarySearchFunc(objects, key, func(o gcmonitor.Object, key string) int { return cmp.Compare(o.Key(), key) })
}

// wrote notes a write of ours.
func (t *tracker) wrote(resourceVersion string, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopLog.wrote(resourceVersion, now)
}

func (t *tracker) stops() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stopLog.stops()
}

// record notes an object's result, in place of an earlier failure if there was one.
func (t *tracker) record(i int, result writer.Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts.add(t.results[i], -1)
	t.results[i] = compact(t.objects[i], result)
	t.counts.add(t.results[i], 1)
	if t.leftUnwritten(i) {
		t.unwritten.add(t.objects[i])
	}
	for _, note := range result.Notes {
		report := newReport(t.objects[i].Key(), note.Reason, note.Message)
		if result.Outcome == writer.Failed {
			t.failures = keepFirst(t.failures, report, func(ObjectReport) bool { return true })
		} else {
			t.findings = keepFirst(t.findings, report, func(other ObjectReport) bool { return other.Reason == report.Reason })
		}
	}
	if i < t.frontier {
		t.save(i)
	}
	for t.complete && t.frontier < len(t.results) && t.save(t.frontier) {
		t.frontier++
	}
}

// leftUnwritten reports whether an object is done although nothing has written it since the watermark.
func (t *tracker) leftUnwritten(i int) bool {
	doneAsListed := t.results[i].asListed && t.results[i].outcome != writer.Failed
	return doneAsListed && !metaclient.Later(t.objects[i].ResourceVersion(), t.saved.Watermark)
}

// save enters an object in the checkpoint, unless it is unfinished or there is no space for its failure.
func (t *tracker) save(i int) bool {
	key := t.objects[i].Key()
	at, listed := slices.BinarySearch(t.saved.Retry, key)
	result := t.results[i]
	failed := result.outcome == writer.Failed
	switch {
	case result.outcome == writer.Pending, failed && !listed && len(t.saved.Retry) >= maxRetries:
		return false
	case failed && !listed:
		t.saved.Retry = slices.Insert(t.saved.Retry, at, key)
	case !failed:
		t.saved.Counts.add(result, 1)
		if t.leftUnwritten(i) {
			t.saved.History.Unwritten += stateDigest(t.objects[i])
		}
		if listed {
			t.saved.Retry = slices.Delete(t.saved.Retry, at, at+1)
		}
	}
	t.saved.After = max(t.saved.After, key)
	return true
}

// reopen returns the failed objects for another try. Those that fail again are reported again.
func (t *tracker) reopen() []int {
	t.mu.Lock()
	defer t.mu.Unlock()
	var failed []int
	for i, r := range t.results {
		if r.outcome == writer.Failed {
			failed = append(failed, i)
		}
	}
	t.failures = nil
	return failed
}

// describe puts the counts, the reports and the checkpoint into a status.
func (t *tracker) describe(status *Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	saved := t.saved
	saved.Backup = status.Backup
	saved.History.Stops = t.stopLog.stops()
	saved.Findings = slices.DeleteFunc(slices.Clone(t.findings), func(r ObjectReport) bool { return !saved.covers(r.key()) })
	status.Watermark = saved.Watermark
	status.Checkpoint = saved.String()
	status.Counts = t.counts
	status.Failures = t.failures
	status.Findings = t.findings
}

// keepFirst returns a copy of reports with one more, sorted by key and holding only the first few of its kind.
func keepFirst(reports []ObjectReport, report ObjectReport, sameKind func(ObjectReport) bool) []ObjectReport {
	ofKind, last := 0, -1
	for i, other := range reports {
		if sameKind(other) {
			ofKind++
			last = i
		}
	}
	if ofKind >= maxReports && reports[last].key() < report.key() {
		return reports
	}
	reports = slices.Clone(reports)
	if ofKind >= maxReports {
		reports = slices.Delete(reports, last, last+1)
	}
	at, _ := slices.BinarySearchFunc(reports, report.key(), func(r ObjectReport, key string) int { return cmp.Compare(r.key(), key) })
	return slices.Insert(reports, at, report)
}
