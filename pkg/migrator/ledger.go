package migrator

import (
	"cmp"
	"slices"
	"sync"

	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// result is what became of one object.
type result struct {
	outcome    Outcome
	relabelled bool
	// reports has the failure, or else the findings.
	reports []ObjectReport
}

// mark is a result in little space, since there is one for each object.
type mark struct {
	// outcome is 0 while pending, and then 1 more than its index in outcomes.
	outcome                     uint8
	mutated, relabelled, pruned bool
}

func outcomes() []Outcome {
	return []Outcome{OutcomeRewritten, OutcomeCurrent, OutcomeSuperseded, OutcomeDeleted, OutcomeFailed}
}

func markOf(r result) mark {
	found := func(reason string) bool {
		return r.outcome != OutcomeFailed && slices.ContainsFunc(r.reports, func(report ObjectReport) bool { return report.Reason == reason })
	}
	return mark{uint8(slices.Index(outcomes(), r.outcome) + 1), found(FindingMutated), r.relabelled, found(FindingPruned)}
}

func (m mark) pending() bool { return m.outcome == 0 }

func (m mark) is(outcome Outcome) bool { return !m.pending() && outcomes()[m.outcome-1] == outcome }

func (c *Counts) add(m mark, n int64) {
	count := func(counter *int64, applies bool) {
		if applies {
			*counter += n
		}
	}
	count(&c.Rewritten, m.is(OutcomeRewritten))
	count(&c.Current, m.is(OutcomeCurrent))
	count(&c.Superseded, m.is(OutcomeSuperseded))
	count(&c.Deleted, m.is(OutcomeDeleted))
	count(&c.Failed, m.is(OutcomeFailed))
	count(&c.Mutated, m.mutated)
	count(&c.Relabelled, m.relabelled)
	count(&c.Pruned, m.pruned)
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
	m := l.marks[i]
	switch failed := m.is(OutcomeFailed); {
	case m.pending(), failed && !listed && len(l.saved.Retry) >= maxRetries:
		return false
	case failed && !listed:
		l.saved.Retry = slices.Insert(l.saved.Retry, at, key)
	case !failed:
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
		if m.is(OutcomeFailed) {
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
