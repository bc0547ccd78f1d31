package migrator

import (
	"context"
	"errors"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// The watermark is 50.
func TestWhichObjectsNeedNoWrite(t *testing.T) {
	for name, test := range map[string]struct {
		listedAt  string
		inEtcd    string
		sampled   string
		unordered bool
		want      writer.Outcome
	}{
		"before the watermark":          {listedAt: "9", want: writer.Pending},
		"at the watermark":              {listedAt: "50", want: writer.Pending},
		"past the watermark":            {listedAt: "100", want: writer.Superseded},
		"an API that promises no order": {listedAt: "100", unordered: true, want: writer.Pending},
		"an unreadable object":          {listedAt: "", want: writer.Pending},
		"current in etcd":               {listedAt: "9", inEtcd: "ns/a at 9", want: writer.Current},
		"current at another revision":   {listedAt: "9", inEtcd: "ns/a at 8", want: writer.Pending},
		"another object is current":     {listedAt: "9", inEtcd: "ns/b at 9", want: writer.Pending},
		"rewritten as part of a sample": {listedAt: "9", sampled: "ns/a", want: writer.Current},
	} {
		inEtcd := func(key, resourceVersion string) bool { return key+" at "+resourceVersion == test.inEtcd }
		p := &pass{writer: &writer.Writer{Resource: secrets("h1").resource}, watermark: "50", current: inEtcd, sampled: test.sampled}
		if test.unordered {
			p.writer.Resource.StorageVersionHash = ""
		}
		if got := p.knownOutcome(listedAt("a", "u", test.listedAt)); got != test.want {
			t.Errorf("%s: the outcome is %d, want %d", name, got, test.want)
		}
	}
}

func TestWhatIsCountedAndObserved(t *testing.T) {
	for name, test := range map[string]struct {
		result               writer.Result
		probed, last, dryRun bool
		counts               Counts
		observed             []string
	}{
		"current": {result: resultOf(writer.Current), counts: Counts{Current: 1}, observed: []string{"current"}},
		"current because a probe wrote it": {
			result: resultOf(writer.Current), probed: true,
			counts: Counts{Rewritten: 1}, observed: []string{"rewritten"},
		},
		"deleted after a probe": {result: resultOf(writer.Deleted), probed: true, counts: Counts{Deleted: 1}, observed: []string{"deleted"}},
		"a finding": {
			result: resultOf(writer.Rewritten, FindingPruned),
			counts: Counts{Rewritten: 1, Pruned: 1}, observed: []string{FindingPruned, "rewritten"},
		},
		"a failure with a round to come": {result: resultOf(writer.Failed, "Invalid"), counts: Counts{Failed: 1}},
		"a failure in the last round": {
			result: resultOf(writer.Failed, "Invalid"), last: true,
			counts: Counts{Failed: 1}, observed: []string{"failed"},
		},
		"a dry run": {result: resultOf(writer.Current, FindingPruned), dryRun: true, counts: Counts{Current: 1, Pruned: 1}},
	} {
		objects := snapshotOf(1)
		var observed []string
		p := &pass{
			writer:    &writer.Writer{DryRun: test.dryRun},
			tracker:   trackerOf(checkpoint{Watermark: "50"}, objects, true),
			probed:    probeResults{},
			onOutcome: func(_ schema.GroupResource, outcome Outcome) { observed = append(observed, string(outcome)) },
			onFinding: func(_ schema.GroupResource, reason string) { observed = append(observed, reason) },
		}
		if test.probed {
			p.probed[objects[0].Key()] = resultOf(writer.Rewritten)
		}
		p.record(0, test.result, test.last)
		test.counts.Total = 1
		if p.tracker.counts != test.counts || !slices.Equal(observed, test.observed) {
			t.Errorf("%s: counted %+v, and observed %v", name, p.tracker.counts, observed)
		}
	}
}

func TestWhyWritingEnded(t *testing.T) {
	full := failf(ReasonEtcdFull, "full")
	for name, test := range map[string]struct {
		halted, writeErr, admitErr error
		want                       string
	}{
		"all were written":                 {want: "success"},
		"harm comes first":                 {halted: errors.New("harm"), writeErr: full, want: "ObjectsFailed: harm"},
		"harm in the last write":           {halted: errors.New("harm"), want: "ObjectsFailed: harm"},
		"a write's failure stops the rest": {writeErr: full, admitErr: context.Canceled, want: "EtcdFull"},
		"no further write could start":     {writeErr: context.Canceled, admitErr: full, want: "EtcdFull"},
		"a pause, with nothing in flight":  {admitErr: ErrPaused, want: ErrPaused.Error()},
		"a pause, once all were under way": {writeErr: ErrPaused, want: ErrPaused.Error()},
	} {
		expectEnd(t, name, whyWritingEnded(test.halted, test.writeErr, test.admitErr), test.want)
	}
}

func TestWhichChangeOfACRDStopsAPass(t *testing.T) {
	allow := map[string]string{crdmodel.PruningAnnotation: "Allow"}
	before := metav1.ObjectMeta{UID: "u", Generation: 2, Annotations: allow}
	for name, test := range map[string]struct {
		now   metav1.ObjectMeta
		stops bool
	}{
		"its status":          {now: metav1.ObjectMeta{UID: "u", Generation: 2, Annotations: allow, ResourceVersion: "10"}},
		"its spec":            {now: metav1.ObjectMeta{UID: "u", Generation: 3, Annotations: allow}, stops: true},
		"it was made again":   {now: metav1.ObjectMeta{UID: "v", Generation: 2, Annotations: allow}, stops: true},
		"pruning is withheld": {now: metav1.ObjectMeta{UID: "u", Generation: 2}, stops: true},
	} {
		if stops := crdChanged(&before, &test.now); stops != test.stops {
			t.Errorf("%s: stops is %t", name, stops)
		}
	}
}

func TestTheCheckpointOfAnEmptyResourceIsDroppedQuietly(t *testing.T) {
	status := &reporter{publish: func(Status) {}}
	resume := &resumePoint{clock: clock.RealClock{}, status: status}
	empty := resume.base(secrets("h1"), gcmonitor.Snapshot{ResourceVersion: "50"})
	resume.saved = status.resume(empty.String())
	if resume.saved == nil {
		t.Fatalf("%s does not open", &empty)
	}
	resume.check(secrets("h1"))
	base := resume.base(secrets("h1"), gcmonitor.Snapshot{ResourceVersion: "60"})
	if warnings := status.get().Warnings; base.Watermark != "60" || len(warnings) > 0 {
		t.Errorf("the watermark is %s, with the warnings %q", base.Watermark, warnings)
	}
}
