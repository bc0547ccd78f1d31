package migrator

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

func listedAt(name string, uid types.UID, resourceVersion string) gcmonitor.Object {
	return gcmonitor.NewObject(&metav1.ObjectMeta{Namespace: "ns", Name: name, UID: uid, ResourceVersion: resourceVersion})
}

func shownBy(saved *checkpoint, objects []gcmonitor.Object) *earlierWork {
	earlier := &earlierWork{saved: saved}
	for _, object := range objects {
		earlier.leavesToDo(object)
	}
	return earlier
}

func TestACheckpointMustBeFromThisCluster(t *testing.T) {
	widgets := func(resourceVersion string) target {
		return target{crd: &crdmodel.Definition{Metadata: metav1.ObjectMeta{ResourceVersion: resourceVersion}}}
	}
	ours, theirs := []gcmonitor.Object{listedAt("a", "u1", "1")}, []gcmonitor.Object{listedAt("a", "u2", "1")}
	for name, c := range map[string]struct {
		history history
		now     target
		objects []gcmonitor.Object
		why     string
	}{
		"the same objects":                   {newHistory(widgets("9"), ours), widgets("9"), ours, ""},
		"the same names":                     {newHistory(widgets("9"), ours), widgets("9"), theirs, "another cluster"},
		"another spec of one generation":     {newHistory(widgets("9"), ours), widgets("8"), ours, specRewritten},
		"no history, the CRD is as it was":   {history{}, widgets("9"), ours, "nothing shows"},
		"no history, the CRD is newer":       {history{}, widgets("51"), ours, "nothing shows"},
		"no history, and no server is known": {history{}, secrets("h1"), ours, "nothing shows"},
	} {
		saved := checkpoint{Watermark: "50", History: c.history}
		if why := saved.whyForeign(c.now, "60", shownBy(&saved, c.objects).recognised); (why == "") != (c.why == "") || !strings.Contains(why, c.why) {
			t.Errorf("%s: %q", name, why)
		}
	}
}

// Of a, b and c, listed before the watermark 50, a was rewritten, b was current and c was not reached.
func TestWhatARestoreCanUndo(t *testing.T) {
	a, b, c := listedAt("a", "u1", "10"), listedAt("b", "u2", "11"), listedAt("c", "u3", "12")
	tracker := trackerOf(checkpoint{Format: checkpointFormat, Watermark: "50"}, []gcmonitor.Object{a, b, c}, true)
	tracker.record(0, writer.Result{Outcome: writer.Rewritten, ResourceVersion: "51"})
	tracker.record(1, writer.Result{Outcome: writer.Current, ResourceVersion: "11"})
	var status Status
	tracker.describe(&status)
	written, olderB := listedAt("a", "u1", "51"), listedAt("b", "u2", "7")
	for name, test := range map[string]struct{ now, doubted []gcmonitor.Object }{
		"nothing":                   {[]gcmonitor.Object{written, b, c}, nil},
		"a write":                   {[]gcmonitor.Object{a, b, c}, []gcmonitor.Object{a, b}},
		"a write before the run":    {[]gcmonitor.Object{written, olderB, c}, []gcmonitor.Object{olderB}},
		"a deletion before the run": {[]gcmonitor.Object{written, listedAt("a2", "u4", "5"), b}, []gcmonitor.Object{listedAt("a2", "u4", "5"), b}},
	} {
		var doubted []gcmonitor.Object
		if saved := parseCheckpoint(status.Checkpoint); shownBy(saved, test.now).inDoubt() {
			doubted = slices.DeleteFunc(slices.Clone(test.now), func(o gcmonitor.Object) bool { return !saved.finishedUnwritten(o) })
		}
		if !slices.Equal(doubted, test.doubted) {
			t.Errorf("%s was undone, and %d objects are in doubt", name, len(doubted))
		}
	}
	for object, want := range map[gcmonitor.Object]bool{a: false, b: true, olderB: false, listedAt("b", "u9", "11"): false, listedAt("d", "u4", "5"): false} {
		if tracker.unwritten.has(object) != want {
			t.Errorf("%s at %s: want %t", object.Key(), object.ResourceVersion(), want)
		}
	}
}

func TestWitnessesAreTheLastWritesBeforeEachStop(t *testing.T) {
	var log stopLog
	now := time.Unix(1e9, 0)
	for version := 1; version <= 9; version++ {
		if now = now.Add(time.Millisecond); version == 6 {
			now = now.Add(minStop)
		}
		log.wrote(fmt.Sprint(version), now)
	}
	witnesses := newWitnesses(log.stops())
	for _, version := range []string{"3", "9", "1", "10", "5", "8", "4", "7"} {
		witnesses.offer(listedAt(version, "u", version))
	}
	var got []string
	for _, group := range witnesses.newest {
		for _, witness := range group {
			got = append(got, witness.ResourceVersion())
		}
	}
	if want := []string{"5", "4", "3", "9", "8", "7", "10", "9", "8"}; !slices.Equal(got, want) {
		t.Errorf("stops %v have the witnesses %v", log.stops(), got)
	}
}
