package trigger

import (
	stdcmp "cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

const widgets = "widgets.example.com"

// world plays the cluster's part between decisions.
type world struct {
	facts
	record  record
	options *Options
	passes  int
	// writeKey is that of every resource, and storedUnder has the key of those that are not under k1.
	writeKey    string
	storedUnder map[string]string
}

func newWorld() *world {
	return &world{options: NewOptions(), writeKey: "k1", storedUnder: map[string]string{}, facts: facts{
		now: time.Unix(1e9, 0),
		polled: polled{
			builtins:   map[string]string{"secrets": "s1", "events": "e1", "deployments.apps": "d1"},
			encryption: &encryption{ConfigHash: "k1"},
		},
		crds:       map[string]crdFacts{widgets: {storageVersion: "v1", served: true}},
		migrations: map[string]*svmv1.StorageVersionMigration{},
	}}
}

// pass carries a decision out, and describes it as "+resource" and "-resource".
func (w *world) pass() (actions []string) {
	w.passes++
	w.nonce = fmt.Sprint(w.passes)
	next := decide(w.record, w.facts, w.options)
	w.record = next.record
	w.goneManagers = nil
	unchecked := next.keysChanged || slices.ContainsFunc(next.check, func(resource string) bool { _, checked := w.keyUsage[resource]; return !checked })
	w.keyUsage = map[string]migrator.KeyUsage{}
	for _, resource := range next.check {
		current := stdcmp.Or(w.storedUnder[resource], "k1") == w.writeKey
		w.keyUsage[resource] = migrator.KeyUsage{Current: current, Stale: !current, WriteKey: migrator.Encryption{KeyName: w.writeKey}}
	}
	for _, migration := range next.delete {
		delete(w.migrations, migration.Name)
		actions = append(actions, "-"+resourceOf(migration))
	}
	for _, migration := range next.create {
		w.migrations[migration.Name] = migration
		actions = append(actions, "+"+resourceOf(migration))
	}
	if unchecked {
		actions = append(actions, w.pass()...)
	}
	return actions
}

type event func(*world)

func finish(phase svmv1.Phase) event {
	return func(w *world) {
		for _, migration := range w.migrations {
			if !migration.Status.Phase.Finished() {
				migration.Status.Phase, migration.Status.CompletionTime = phase, &metav1.Time{Time: w.now}
				if phase == svmv1.PhaseSucceeded && migration.Spec.Encryption != nil {
					w.storedUnder[resourceOf(migration)] = migration.Spec.Encryption.KeyName
				}
			}
		}
	}
}

func wait(d time.Duration) event   { return func(w *world) { w.now = w.now.Add(d) } }
func key(name string) event        { return both(file(name), func(w *world) { w.writeKey = name }) }
func file(hash string) event       { return func(w *world) { w.encryption = &encryption{ConfigHash: hash} } }
func apps(hash string) event       { return func(w *world) { w.builtins["deployments.apps"] = hash } }
func becomes(state crdFacts) event { return func(w *world) { w.crds[widgets] = state } }

func stores(version string) event {
	return becomes(crdFacts{storageVersion: version, stale: true, served: true})
}

func only(patterns ...string) event { return func(w *world) { w.options.Include = patterns } }

func both(events ...event) event {
	return func(w *world) {
		for _, happen := range events {
			happen(w)
		}
	}
}

func TestDecide(t *testing.T) {
	const everything = "+events +secrets +deployments.apps +" + widgets
	var (
		nothing      = both()
		succeed      = finish(svmv1.PhaseSucceeded)
		fail         = finish(svmv1.PhaseFailed)
		trimmed      = becomes(crdFacts{storageVersion: "v2", served: true})
		optOut       = becomes(crdFacts{storageVersion: "v2", served: true, stale: true, optedOut: true})
		unreadable   = func(w *world) { w.encryption = nil }
		appsDown     = func(w *world) { delete(w.builtins, "deployments.apps") }
		crdDeleted   = func(w *world) { delete(w.crds, widgets) }
		allDeleted   = func(w *world) { clear(w.migrations) }
		hourOfDelay  = func(w *world) { w.options.Delay = time.Hour }
		managersGone = func(w *world) { w.goneManagers = []string{widgets} }
		askedToSweep = func(w *world) { w.options.MigrateOnInstall = true }
	)
	type step struct {
		happen event
		want   string
	}
	for name, steps := range map[string][]step{
		"first install leaves the cluster alone": {{nothing, ""}, {wait(time.Hour), ""}},
		"a delay counts from the change": {
			{hourOfDelay, ""}, {both(wait(time.Hour), stores("v2")), ""}, {wait(59 * time.Minute), ""}, {wait(time.Minute), "+" + widgets},
			{fail, ""}, {wait(time.Minute), "+" + widgets}},
		"a delay begins again with a rollback": {
			{both(hourOfDelay, stores("v2")), ""}, {both(wait(59*time.Minute), stores("v1")), ""}, {wait(time.Minute), ""},
			{wait(59 * time.Minute), "+" + widgets}},
		"a delay stops a migration whose version has moved": {
			{both(hourOfDelay, stores("v2")), ""}, {wait(time.Hour), "+" + widgets}, {stores("v3"), "-" + widgets}, {wait(time.Hour), "+" + widgets}},
		"a delay holds for a built-in resource": {
			{hourOfDelay, ""}, {apps("d2"), ""}, {wait(time.Hour), "+deployments.apps"}, {succeed, ""}, {wait(time.Hour), ""}},
		"a delay holds back a key change for that resource alone": {
			{both(hourOfDelay, stores("v2")), ""}, {key("k2"), "+events +secrets +deployments.apps"}, {both(succeed, wait(time.Hour)), "+" + widgets}},
		"gone managers are migrated once": {{nothing, ""}, {managersGone, "+" + widgets}, {succeed, ""}, {wait(time.Hour), ""}},
		"gone managers outlast a trim by someone else": {
			{stores("v2"), "+" + widgets}, {both(fail, managersGone), ""}, {trimmed, ""}, {wait(time.Minute), "+" + widgets}},
		"gone managers that are found after a success": {{stores("v2"), "+" + widgets}, {both(succeed, trimmed, managersGone), "+" + widgets}},
		"first install migrates a stale CRD":           {{stores("v2"), "+" + widgets}},
		"first install migrates all on request, once": {
			{askedToSweep, "+secrets +deployments.apps +" + widgets}, {succeed, ""}},
		"first install catches up with a group that was down": {
			{both(askedToSweep, appsDown), "+secrets +" + widgets}, {apps("d1"), "+deployments.apps"}},
		"the CRD cache may trail the success": {
			{stores("v2"), "+" + widgets}, {succeed, ""}, {trimmed, ""}, {wait(time.Hour), ""}},
		"a success that did not trim is retried": {
			{stores("v2"), "+" + widgets}, {succeed, ""}, {wait(time.Minute), "+" + widgets}},
		"a CRD rolls back right after a success": {{stores("v2"), "+" + widgets}, {both(succeed, stores("v1")), "+" + widgets}},
		"a running migration follows the CRD":    {{stores("v2"), "+" + widgets}, {stores("v3"), ""}, {succeed, ""}},
		"the trim comes before the success":      {{stores("v2"), "+" + widgets}, {trimmed, ""}, {succeed, ""}},
		"failures back off": {
			{stores("v2"), "+" + widgets}, {fail, ""}, {wait(59 * time.Second), ""}, {wait(time.Second), "+" + widgets},
			{fail, ""}, {wait(119 * time.Second), ""}, {wait(time.Second), "+" + widgets}},
		"a failed CRD that someone else migrated is left": {{stores("v2"), "+" + widgets}, {fail, ""}, {both(trimmed, wait(time.Hour)), ""}},
		"opting out stops the work, and opting in resumes it": {
			{stores("v2"), "+" + widgets}, {optOut, "-" + widgets}, {stores("v2"), "+" + widgets}},
		"a deleted CRD is forgotten": {{stores("v2"), "+" + widgets}, {crdDeleted, "-" + widgets}},
		"a built-in version changes": {{nothing, ""}, {apps("d2"), "+deployments.apps"}, {succeed, ""}},
		"a built-in version rolls back after a failure": {
			{nothing, ""}, {apps("d2"), "+deployments.apps"}, {both(fail, apps("d1")), "+deployments.apps"}},
		"a built-in version changes while its group is down": {{nothing, ""}, {appsDown, ""}, {apps("d2"), "+deployments.apps"}},
		"events are left to expire":                          {{nothing, ""}, {func(w *world) { w.builtins["events"] = "e2" }, ""}},
		"a migration deleted before its verdict was seen runs again": {
			{nothing, ""}, {apps("d2"), "+deployments.apps"}, {both(succeed, allDeleted), "+deployments.apps"}},
		"finished migrations are cleaned up": {
			{nothing, ""}, {apps("d2"), "+deployments.apps"}, {succeed, ""}, {wait(23 * time.Hour), ""}, {wait(time.Hour), "-deployments.apps"}},
		"a verdict is taken in before its clean-up": {
			{nothing, ""}, {apps("d2"), "+deployments.apps"}, {both(succeed, wait(48*time.Hour)), "-deployments.apps"}},
		"a key change covers everything":                    {{nothing, ""}, {key("k2"), everything}, {succeed, ""}},
		"a key for reading starts nothing":                  {{nothing, ""}, {file("k1, k2"), ""}, {key("k2"), everything}, {succeed, ""}, {file("k2 alone"), ""}},
		"nor does it restart a migration":                   {{only("secrets"), ""}, {key("k2"), "+secrets"}, {file("k2, k3"), ""}, {fail, ""}, {file("k2, k4"), ""}, {wait(time.Minute), "+secrets"}},
		"a return to the old key ends the wait for the new": {{only("secrets"), ""}, {key("k2"), "+secrets"}, {key("k1"), "-secrets"}},
		"a key change reaches a group that was down": {
			{only("*.apps"), ""}, {both(appsDown, key("k2")), ""}, {apps("d1"), "+deployments.apps"}},
		"a key change is remembered for an excluded resource": {
			{only("secrets"), ""}, {key("k2"), "+secrets"}, {only("secrets", "*.com"), "+" + widgets}},
		"a second key change voids the first one's work": {
			{only("secrets"), ""}, {key("k2"), "+secrets"}, {key("k3"), "-secrets +secrets"}, {both(succeed, key("k4")), "+secrets"}},
		"a key change outlasts a trim": {
			{both(only(widgets), stores("v2")), "+" + widgets}, {both(succeed, trimmed, key("k2")), "+" + widgets},
			{fail, ""}, {wait(time.Minute), "+" + widgets}},
		"unreadable servers are no change": {{nothing, ""}, {unreadable, ""}, {key("k1"), ""}, {unreadable, ""}, {key("k2"), everything}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			for i, step := range steps {
				step.happen(w)
				if diff := cmp.Diff(strings.Fields(step.want), w.pass(), cmpopts.EquateEmpty()); diff != "" {
					t.Fatalf("step %d (-want +got):\n%s", i+1, diff)
				}
				if again := w.pass(); len(again) > 0 {
					t.Fatalf("step %d: a restart did %v", i+1, again)
				}
			}
		})
	}
}

func TestCrashBetweenSavingAndCreating(t *testing.T) {
	w := newWorld()
	stores("v2")(w)
	first := decide(w.record, w.facts, w.options)
	w.nonce = "after the restart"
	if diff := cmp.Diff(first.create, decide(first.record, w.facts, w.options).create); diff != "" || len(first.create) != 1 {
		t.Errorf("want the same one migration both times:\n%s", diff)
	}
}

func TestWakesForARetry(t *testing.T) {
	w := newWorld()
	stores("v2")(w)
	w.pass()
	finish(svmv1.PhaseFailed)(w)
	if got, want := decide(w.record, w.facts, w.options).wakeAt, w.now.Add(time.Minute); !got.Equal(want) {
		t.Errorf("wakes at %v, want %v", got, want)
	}
}

func (w *world) addCRDs(n int, state crdFacts) {
	for i := range n {
		w.crds[fmt.Sprintf("w%05d.%s.com", i, strings.Repeat("x", 242))] = state
	}
}

func TestKeyChangeVisitsEachResourceOnceAFewAtATime(t *testing.T) {
	w := newWorld()
	w.addCRDs(100, crdFacts{storageVersion: "v1", served: true})
	w.pass()
	key("k2")(w)
	var visited []string
	for batch := w.pass(); len(batch) > 0; batch = w.pass() {
		if len(batch) > maxUnfinished {
			t.Fatalf("%d migrations at once", len(batch))
		}
		visited = append(visited, batch...)
		finish(svmv1.PhaseSucceeded)(w)
	}
	want := len(w.crds) + len(w.builtins)
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(visited)))); len(visited) != want || distinct != want {
		t.Errorf("%d migrations of %d resources, want %d of each", len(visited), distinct, want)
	}
	if len(w.record.Waiting)+len(w.record.Started) > 0 {
		t.Errorf("work is left: %v %v", w.record.Waiting, slices.Collect(maps.Keys(w.record.Started)))
	}
}

func TestRecordFitsAConfigMap(t *testing.T) {
	w := newWorld()
	w.addCRDs(15000, crdFacts{storageVersion: strings.Repeat("v", 63), served: true, stale: true})
	w.pass()
	key("k2")(w)
	w.pass()
	text, err := json.Marshal(w.record)
	if err != nil || len(text) > corev1.MaxSecretSize || len(w.record.Started) != maxStarted {
		t.Errorf("%d bytes with %d started, error %v", len(text), len(w.record.Started), err)
	}
}
