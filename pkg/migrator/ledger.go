package migrator

import (
	"cmp"
	"slices"
	"sync"

	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// result is what became of one object.
type result struct {
	outcome Outcome
	// reports has the failure, or else the findings.
	reports []ObjectReport
}

// mark is a result in one byte: the index of the outcome, 0 while pending, then a bit for each finding.
type mark uint8

const (
	outcomeMask mark = 7
	markFailed  mark = 5
	markMutated mark = 1 << (iota + 1)
	markRelabelled
	markPruned
)

func markOf(r result) mark {
	m := map[Outcome]mark{OutcomeRewritten: 1, OutcomeCurrent: 2, OutcomeSuperseded: 3, OutcomeDeleted: 4, OutcomeFailed: markFailed}[r.outcome]
	for _, report := range r.reports {
		if r.outcome != OutcomeFailed {
			m |= map[string]mark{FindingMutated: markMutated, FindingRelabelled: markRelabelled, FindingPruned: markPruned}[report.Reason]
		}
	}
	return m
}

func (c *Counts) add(m mark, n int64) {
	*[...]*int64{new(int64), &c.Rewritten, &c.Current, &c.Superseded, &c.Deleted, &c.Failed}[m&outcomeMask] += n
	if m&markMutated != 0 {
		c.Mutated += n
	}
	if m&markRelabelled != 0 {
		c.Relabelled += n
	}
	if m&markPruned != 0 {
		c.Pruned += n
	}
}

// ledger keeps the results of one pass over a snapshot, which finish in any order.
type ledger struct {
	// objects is what is left to do after base, in key order.
	objects []gcmonitor.Object
	// complete is false if some objects could not be listed, so that no key has all before it done.
	complete bool

	mu       sync.Mutex
	marks    []mark
	counts   Counts
	failures []ObjectReport
	findings []ObjectReport
	// saved is the checkpoint, which accounts for objects[:frontier].
	saved    checkpoint
	frontier int
}

func newLedger(base checkpoint, snapshot []gcmonitor.Object, complete bool) *ledger {
	l := &ledger{objects: snapshot, complete: complete, findings: base.Findings}
	if base.After != "" {
		l.objects = slices.DeleteFunc(slices.Clone(snapshot), func(o gcmonitor.Object) bool { return base.covers(o.Key()) })
	}
	if complete {
		failedBefore := len(base.Retry)
		base.Retry = slices.DeleteFunc(slices.Clone(base.Retry), func(key string) bool { _, found := l.find(key); return !found })
		base.Counts.Deleted += int64(failedBefore - len(base.Retry))
	}
	base.Counts.Total = base.Counts.Done() + int64(len(l.objects))
	l.marks, l.counts, l.saved = make([]mark, len(l.objects)), base.Counts, base
	return l
}

func (l *ledger) find(key string) (int, bool) {
	return slices.BinarySearchFunc(l.objects, key, func(o gcmonitor.Object, key string) int { return cmp.Compare(o.Key(), key) })
}

// record notes an object's result, in place of an earlier failure if there was one.
func (l *ledger) record(i int, r result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts.add(l.marks[i], -1)
	l.marks[i] = markOf(r)
	l.counts.add(l.marks[i], 1)
	for _, report := range r.reports {
		if r.outcome == OutcomeFailed {
			l.failures = keepFirst(l.failures, report, func(ObjectReport) bool { return true })
		} else {
			l.findings = keepFirst(l.findings, report, func(other ObjectReport) bool { return other.Reason == report.Reason })
		}
	}
	if i < l.frontier {
		l.save(i)
	}
	for l.complete && l.frontier < len(l.marks) && l.save(l.frontier) {
		l.frontier++
	}
}

// save enters an object in the checkpoint, unless it is unfinished or there is no room for its failure.
func (l *ledger) save(i int) bool {
	key := l.objects[i].Key()
	at, listed := slices.BinarySearch(l.saved.Retry, key)
	switch m := l.marks[i]; {
	case m == 0, m == markFailed && !listed && len(l.saved.Retry) >= maxRetries:
		return false
	case m == markFailed && !listed:
		l.saved.Retry = slices.Insert(l.saved.Retry, at, key)
	case m != markFailed:
		l.saved.Counts.add(m, 1)
		if listed {
			l.saved.Retry = slices.Delete(l.saved.Retry, at, at+1)
		}
	}
	l.saved.After = max(l.saved.After, key)
	return true
}

// reopen returns the failed objects for another try. Those that fail again are reported again.
func (l *ledger) reopen() []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	var failed []int
	for i, m := range l.marks {
		if m == markFailed {
			failed = append(failed, i)
		}
	}
	l.failures = nil
	return failed
}

// describe puts the counts, the reports and the checkpoint into a status.
func (l *ledger) describe(status *Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	saved := l.saved
	saved.Findings = slices.DeleteFunc(slices.Clone(l.findings), func(r ObjectReport) bool { return !saved.covers(r.key()) })
	status.Watermark, status.Checkpoint = saved.Watermark, saved.String()
	status.Counts, status.Failures, status.Findings = l.counts, l.failures, l.findings
}

// keepFirst returns a copy of reports with one more, sorted by key and holding only the first few of its kind.
func keepFirst(reports []ObjectReport, report ObjectReport, sameKind func(ObjectReport) bool) []ObjectReport {
	at, _ := slices.BinarySearchFunc(reports, report.key(), func(r ObjectReport, key string) int { return cmp.Compare(r.key(), key) })
	kept := 0
	return slices.DeleteFunc(slices.Insert(slices.Clone(reports), at, report), func(r ObjectReport) bool {
		if sameKind(r) {
			kept++
		}
		return sameKind(r) && kept > maxReports
	})
}
