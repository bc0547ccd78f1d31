package migrator

import (
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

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

func secrets(hash string) target {
	resource := catalog.Resource{GVR: schema.GroupVersionResource{Version: "v1", Resource: "secrets"}, StorageVersionHash: hash}
	return target{resource: resource, servers: assurance.Observation{State: apiservers.State{Servers: []apiservers.Server{{}}, NoMetrics: true}, WriteKeys: [][]keyconfig.Key{{{Name: "k1"}}}}}
}

// A changed digest would void every stored checkpoint.
func TestScopeDigestIsStable(t *testing.T) {
	for want, request := range map[string]Request{
		"6ebebcb2b09fce996ac26f14": {},
		"e3596533e553aa0d006596c1": {Namespaces: []string{"b", "a", "b"}, DryRun: true, ManagedFields: ManagedFieldsKeep, Mutation: MutationRefuse},
	} {
		if got := scope(request.withDefaults(DefaultOptions().withHooks()), secrets("h1")); got != want {
			t.Errorf("%+v: %s, want %s", request, got, want)
		}
	}
}

func TestWhenACheckpointCounts(t *testing.T) {
	const otherScope = "the checkpoint is for another storage version, CRD generation or scope"
	saved := checkpoint{Format: checkpointFormat, Scope: scope(Request{}, secrets("h1")), Servers: `{"k":{"name":"k1"}}`, Watermark: "50", After: "ns/a", Counts: Counts{Rewritten: 1}}
	objects := []gcmonitor.Object{listedAt("a", "u1", "1")}
	saved.History = newHistory(secrets("h1"), objects)
	otherKeys := secrets("h1")
	otherKeys.servers.WriteKeys[0][0].Name = "k2"
	for name, c := range map[string]struct {
		request  Request
		target   target
		listedAt string
		why      string
	}{
		"nothing changed":       {Request{}, secrets("h1"), "100", ""},
		"nothing written":       {Request{}, secrets("h1"), "50", ""},
		"another mutation":      {Request{Mutation: MutationAllow}, secrets("h1"), "100", ""},
		"another version":       {Request{}, secrets("h2"), "100", otherScope},
		"other namespaces":      {Request{Namespaces: []string{"a"}}, secrets("h1"), "100", otherScope},
		"a dry run":             {Request{DryRun: true}, secrets("h1"), "100", otherScope},
		"other managedFields":   {Request{ManagedFields: ManagedFieldsKeep}, secrets("h1"), "100", otherScope},
		"other keys":            {Request{}, otherKeys, "100", "the write key changed from k1 to k2"},
		"the cluster is behind": {Request{}, secrets("h1"), "9", "the checkpoint is ahead of the cluster, which may have been restored from a backup"},
	} {
		now, status := testingclock.NewFakeClock(time.Unix(1e9, 0)), &reporter{publish: func(Status) {}}
		resume := &resumePoint{saved: status.resume(saved.String()), request: c.request, clock: now, status: status}
		if resume.check(c.target); resume.saved != nil && saved.whyForeign(c.target, c.listedAt, true) != "" {
			resume.discard(saved.whyForeign(c.target, c.listedAt, true))
		}
		got, want, wantShown, warnings := resume.base(c.target, gcmonitor.Snapshot{ResourceVersion: c.listedAt, Objects: objects}), saved, saved.String(), []string(nil)
		if c.why != "" {
			want = checkpoint{Format: checkpointFormat, Scope: scope(c.request, c.target), Servers: c.target.servers.Fingerprint().String(), Watermark: c.listedAt, History: saved.History}
			wantShown, warnings = "", []string{"started over: " + c.why}
		}
		shown := status.get()
		if got.String() != want.String() || shown.Checkpoint != wantShown || !slices.Equal(shown.Warnings, warnings) || resume.notBefore.IsZero() != (c.why == "") {
			t.Errorf("%s: starts from %s with the status %+v", name, &got, shown)
		}
	}
}

// Whatever is accepted can be resumed from, and is stored again as it was read.
func FuzzCheckpoint(f *testing.F) {
	f.Add(`{"format":1,"servers":"{}","watermark":"42","after":"ns/o0002","retry":["ns/o0001"],"history":{"uids":[1],"unwritten":"7","stops":["43"]}}`)
	f.Add(`{"format":1,"watermark":"x","after":"\u0000","retry":["b","a","a"],"counts":{"total":-1},"findings":[{"name":"a"}]}`)
	f.Fuzz(func(t *testing.T, encoded string) {
		saved := parseCheckpoint(encoded)
		if saved == nil {
			return
		}
		if again := parseCheckpoint(saved.String()); again == nil || again.String() != saved.String() {
			t.Fatalf("%s came back as %v", saved, again)
		}
		objects := snapshotOf(5)
		saved.whyForeign(secrets("h1"), "50", true)
		tracker := trackerOf(*saved, objects, true)
		for i := range tracker.objects {
			tracker.record(i, writer.Result{Outcome: writer.Rewritten})
		}
		var status Status
		tracker.describe(&status)
		next := parseCheckpoint(status.Checkpoint)
		if next == nil || slices.ContainsFunc(objects, func(o gcmonitor.Object) bool { return !next.covers(o.Key()) }) {
			t.Fatalf("after a whole pass from %s, the checkpoint is %s", saved, status.Checkpoint)
		}
	})
}
