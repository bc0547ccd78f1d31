package migrator

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

func snapshotOf(n int) []gcmonitor.Object {
	objects := make([]gcmonitor.Object, n)
	for i := range objects {
		objects[i] = gcmonitor.NewObject(&metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprintf("o%04d", i), ResourceVersion: "1"})
	}
	return objects
}

func resultOf(outcome writer.Outcome, reasons ...string) writer.Result {
	result := writer.Result{Outcome: outcome}
	for _, reason := range reasons {
		result.Notes = append(result.Notes, writer.Note{Reason: reason, Message: "m"})
	}
	return result
}

// Objects finish in any order, some fail and are retried, and the run dies at any point, again and again.
func TestCheckpointNeverCoversUnfinishedWork(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		snapshot, failureRate := snapshotOf(random.IntN(400)), []float64{0, 0.05, 0.9}[seed%3]
		saved, succeeded := checkpoint{Format: checkpointFormat, Watermark: "1"}, map[string]bool{}
		for life := range 5 {
			last := life == 4
			toDo := slices.DeleteFunc(slices.Clone(snapshot), func(o gcmonitor.Object) bool { return saved.covers(o.Key()) })
			size := len(saved.Retry) + 1 + random.IntN(400)
			window := func() gcmonitor.Snapshot {
				objects := toDo[:min(size, len(toDo))]
				toDo = toDo[len(objects):]
				return gcmonitor.Snapshot{Objects: objects, Remaining: int64(len(toDo))}
			}
			tr := newTracker(saved, window(), true)
			finish := func(i int) {
				if object := tr.objects[i]; !last && random.Float64() < failureRate {
					tr.record(i, resultOf(writer.Failed, "Invalid"))
				} else {
					succeeded[object.Key()] = true
					tr.record(i, resultOf(writer.Rewritten, writer.ReasonMutated))
				}
			}
			finishWindows(tr, random, last, window, finish)
			if failureRate == 0 && len(tr.objects) > size {
				t.Fatalf("seed %d: %d objects are held, with windows of %d", seed, len(tr.objects), size)
			}
			saved = checkTracker(t, seed, tr, snapshot, succeeded)
		}
		if want := int64(len(snapshot)); saved.Counts != (Counts{Total: want, Rewritten: want, Mutated: want}) {
			t.Fatalf("seed %d: final counts %+v for %d objects", seed, saved.Counts, want)
		}
	}
}

// finishWindows finishes objects roughly in order, and then those that failed. Unless it survives, it may stop anywhere.
func finishWindows(tr *tracker, random *rand.Rand, survives bool, window func() gcmonitor.Snapshot, finish func(int)) {
	for first := 0; ; first = tr.advance(window(), true) {
		order := make([]int, len(tr.objects)-first)
		for i := range order {
			j := max(i-random.IntN(20), 0)
			order[i], order[j] = order[j], first+i
		}
		dies := !survives && random.IntN(4) == 0
		if dies {
			order = order[:random.IntN(len(order)+1)]
		}
		for _, i := range order {
			finish(i)
		}
		if dies {
			return
		} else if tr.unlisted == 0 {
			break
		}
	}
	for _, i := range tr.reopen() {
		finish(i)
	}
}

// trackerOf returns a tracker of what a checkpoint leaves to do, in one window.
func trackerOf(base checkpoint, objects []gcmonitor.Object, complete bool) *tracker {
	toDo := slices.DeleteFunc(slices.Clone(objects), func(o gcmonitor.Object) bool { return base.covers(o.Key()) })
	return newTracker(base, gcmonitor.Snapshot{Objects: toDo}, complete)
}

func checkTracker(t *testing.T, seed uint64, tr *tracker, snapshot []gcmonitor.Object, succeeded map[string]bool) checkpoint {
	t.Helper()
	var status Status
	tr.describe(&status)
	saved := parseCheckpoint(status.Checkpoint)
	var covered int64
	for _, object := range snapshot {
		if !saved.covers(object.Key()) {
			continue
		}
		if covered++; !succeeded[object.Key()] {
			t.Fatalf("seed %d: the checkpoint covers %s, which is not done", seed, object.Key())
		}
	}
	if saved.Counts.Done() != covered || status.Counts.Total != int64(len(snapshot)) {
		t.Fatalf("seed %d: %d of %d covered, but counts are %+v", seed, covered, len(snapshot), saved.Counts)
	}
	if len(saved.Retry) > maxRetries || len(status.Findings) > maxReports || int64(len(status.Failures)) != min(status.Counts.Failed, maxReports) {
		t.Fatalf("seed %d: %d retries, %d findings, %d of %d failures", seed, len(saved.Retry), len(status.Findings), len(status.Failures), status.Counts.Failed)
	}
	return *saved
}

func TestIncompleteSnapshotLeavesTheCheckpointWhereItWas(t *testing.T) {
	snapshot := snapshotOf(5)
	base := checkpoint{Format: checkpointFormat, After: snapshot[1].Key(), Retry: []string{snapshot[0].Key()}, Counts: Counts{Rewritten: 1}}
	tr := trackerOf(base, snapshot[3:], false)
	tr.record(0, resultOf(writer.Rewritten))
	if tr.saved.After != base.After || !slices.Equal(tr.saved.Retry, base.Retry) || tr.saved.Counts.Done() != 1 {
		t.Errorf("checkpoint = %+v", tr.saved)
	}
}

func TestCheckpointFollowsTheResults(t *testing.T) {
	type event struct {
		index  int
		result writer.Result
	}
	done, failed := resultOf(writer.Rewritten), resultOf(writer.Failed, "Invalid")
	earlier := checkpoint{After: "ns/o0001", Retry: []string{"ns/gone", "ns/o0000"}, Counts: Counts{Current: 1}}
	for name, c := range map[string]struct {
		base     checkpoint
		events   []event
		after    string
		retry    []string
		counts   Counts
		findings int
	}{
		"nothing yet":             {counts: Counts{Total: 4}},
		"stops at the first hole": {events: []event{{0, done}, {2, resultOf(writer.Rewritten, writer.ReasonMutated)}}, after: "ns/o0000", counts: Counts{Total: 4, Rewritten: 1}},
		"the hole closes":         {events: []event{{1, done}, {2, done}, {0, done}}, after: "ns/o0002", counts: Counts{Total: 4, Rewritten: 3}},
		"goes past a failure":     {events: []event{{0, failed}, {1, done}}, after: "ns/o0001", retry: []string{"ns/o0000"}, counts: Counts{Total: 4, Rewritten: 1}},
		"fails twice":             {events: []event{{0, failed}, {0, failed}}, after: "ns/o0000", retry: []string{"ns/o0000"}, counts: Counts{Total: 4}},
		"a failure is cured":      {events: []event{{0, failed}, {1, done}, {0, done}}, after: "ns/o0001", counts: Counts{Total: 4, Rewritten: 2}},
		"every outcome and finding": {
			events: []event{
				{0, resultOf(writer.Current, writer.ReasonMutated, writer.ReasonPruned)}, {1, resultOf(writer.Superseded)},
				{2, resultOf(writer.Deleted)}, {3, writer.Result{Outcome: writer.Rewritten, Relabelled: true}},
			},
			after: "ns/o0003", counts: Counts{Total: 4, Rewritten: 1, Current: 1, Superseded: 1, Deleted: 1, Mutated: 1, Relabelled: 1, Pruned: 1}, findings: 2,
		},
		"a failed object was deleted since": {base: earlier, after: "ns/o0001", retry: []string{"ns/o0000"}, counts: Counts{Total: 5, Current: 1, Deleted: 1}},
		"a resumed retry does not go back":  {base: earlier, events: []event{{0, done}}, after: "ns/o0001", counts: Counts{Total: 5, Current: 1, Deleted: 1, Rewritten: 1}},
	} {
		c.base.Format, c.base.Watermark = checkpointFormat, "1"
		tr := trackerOf(c.base, snapshotOf(4), true)
		for _, e := range c.events {
			tr.record(e.index, e.result)
		}
		var status Status
		tr.describe(&status)
		if got := parseCheckpoint(status.Checkpoint); got == nil || got.After != c.after || !slices.Equal(got.Retry, c.retry) || got.Counts != c.counts || len(got.Findings) != c.findings {
			t.Errorf("%s: %s", name, status.Checkpoint)
		}
	}
}

func TestTheWritersReasonsAreThePublishedOnes(t *testing.T) {
	got := []string{writer.ReasonMutated, writer.ReasonRelabelled, writer.ReasonPruned, writer.ReasonNamespaceGone, writer.ReasonWouldMutate, writer.ReasonManagedFields, writer.ReasonUnreadable, writer.ReasonConflict}
	want := []string{FindingMutated, FindingRelabelled, FindingPruned, FailureNamespaceGone, FailureWouldMutate, FailureManagedFields, FailureUnreadable, FailureConflict}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
