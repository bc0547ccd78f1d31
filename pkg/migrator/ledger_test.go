package migrator

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

func snapshotOf(n int) []gcmonitor.Object {
	objects := make([]gcmonitor.Object, n)
	for i := range objects {
		objects[i] = gcmonitor.NewObject(&metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprintf("o%04d", i), ResourceVersion: "1"})
	}
	return objects
}

// Objects finish in any order, some fail and are retried, and the run dies at any point, again and again.
func TestCheckpointNeverCoversUnfinishedWork(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		snapshot, failureRate := snapshotOf(random.IntN(400)), []float64{0, 0.05, 0.9}[seed%3]
		saved, succeeded := checkpoint{Format: checkpointFormat, Watermark: "1"}, map[string]bool{}
		for life := range 5 {
			last := life == 4
			l := newLedger(saved, snapshot, true)
			finish := func(i int) {
				if object := l.objects[i]; !last && random.Float64() < failureRate {
					l.record(i, failed(object, "Invalid", "no"))
				} else {
					succeeded[object.Key()] = true
					l.record(i, result{outcome: OutcomeRewritten, reports: []ObjectReport{report(object, FindingMutated, "x")}})
				}
			}
			order, dieAt := make([]int, len(l.objects)), len(l.objects)
			for i := range order {
				j := max(i-random.IntN(20), 0)
				order[i], order[j] = order[j], i
			}
			if !last && random.IntN(2) == 0 {
				dieAt = random.IntN(len(order) + 1)
			}
			for _, i := range order[:dieAt] {
				finish(i)
			}
			if dieAt == len(order) {
				for _, i := range l.reopen() {
					finish(i)
				}
			}
			saved = checkLedger(t, seed, l, snapshot, succeeded)
		}
		if want := int64(len(snapshot)); saved.Counts != (Counts{Total: want, Rewritten: want, Mutated: want}) {
			t.Fatalf("seed %d: final counts %+v for %d objects", seed, saved.Counts, want)
		}
	}
}

func checkLedger(t *testing.T, seed uint64, l *ledger, snapshot []gcmonitor.Object, succeeded map[string]bool) checkpoint {
	t.Helper()
	var status Status
	l.describe(&status)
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
	l := newLedger(base, snapshot[3:], false)
	l.record(0, result{outcome: OutcomeRewritten})
	if l.saved.After != base.After || !slices.Equal(l.saved.Retry, base.Retry) || l.saved.Counts.Done() != 1 {
		t.Errorf("checkpoint = %+v", l.saved)
	}
}

func TestCheckpointFormatStillOpens(t *testing.T) {
	const stored = `{"format":1,"scope":"abc","servers":"{}","watermark":"42","after":"ns/c","retry":["ns/b"],` +
		`"counts":{"total":9,"rewritten":2,"current":0,"superseded":0,"deleted":0,"failed":0,"mutated":1,"relabelled":0,"pruned":0},` +
		`"findings":[{"namespace":"ns","name":"a","reason":"Mutated","message":"m"}]}`
	if saved := parseCheckpoint(stored); saved == nil || saved.String() != stored {
		t.Errorf("format 1 came back as %v", saved)
	}
	for _, unreadable := range []string{"", "{", `{"format":2,"after":"z"}`, `{"format":1,"counts":{"failed":1}}`} {
		if parseCheckpoint(unreadable) != nil {
			t.Errorf("%q was accepted", unreadable)
		}
	}
}
