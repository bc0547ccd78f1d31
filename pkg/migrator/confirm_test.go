package migrator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

func concluded(level assurance.Level) assurance.Conclusion {
	return assurance.Conclusion{Level: level, Reason: "because", Doubt: verdict.Finding{Verdict: verdict.Fine}}
}

func TestWhatFollowsFromAConclusion(t *testing.T) {
	stale := concluded(assurance.Assumed)
	stale.Stale = 2
	stale.StaleObjects = []string{"ns/a", "ns/b"}
	unchecked := concluded(assurance.Assumed)
	unchecked.Doubt = verdict.Finding{
		Verdict: verdict.Unknown,
		Kind:    assurance.KindServersUnchecked,
		Remedy:  verdict.Remedy{Override: "spec.minAssurance: Assumed"},
	}
	passing := unchecked
	passing.Passing = true
	cacheDiffers := concluded(assurance.Assumed)
	cacheDiffers.Doubt = verdict.Finding{Verdict: verdict.Unsafe, Kind: apiservers.KindCacheDiffers}

	for name, test := range map[string]struct {
		conclusion assurance.Conclusion
		// least defaults to Agreed.
		least           assurance.Level
		before, after   restarts
		want            string
		dropsCheckpoint bool
		failures        int
	}{
		"agreed":                {conclusion: concluded(assurance.Agreed), want: "success"},
		"verified":              {conclusion: concluded(assurance.Verified), least: assurance.Verified, want: "success"},
		"agreed is not enough":  {conclusion: concluded(assurance.Agreed), least: assurance.Verified, want: "AssuranceTooLow"},
		"no conclusion at all":  {least: assurance.Assumed, want: "AssuranceTooLow"},
		"the target moved":      {conclusion: assurance.Conclusion{Redo: "moved"}, want: "start over: moved"},
		"unchecked servers":     {conclusion: unchecked, want: "AssuranceTooLow: every object was written"},
		"unchecked, as allowed": {conclusion: unchecked, least: assurance.Assumed, want: "success"},
		"stale objects":         {conclusion: stale, want: "start over: 2 objects", after: restarts{forStaleObjects: 1}},
		"stale objects again": {
			conclusion: stale, least: assurance.Assumed, before: restarts{forStaleObjects: 1},
			want: "StaleObjects", after: restarts{forStaleObjects: 1}, dropsCheckpoint: true, failures: 2,
		},
		"a passing doubt":             {conclusion: passing, want: "start over: because", after: restarts{forPassingDoubts: 1}},
		"a passing doubt, as allowed": {conclusion: passing, least: assurance.Assumed, want: "success"},
		"a doubt that keeps coming": {
			conclusion: passing, before: restarts{forPassingDoubts: maxPassingDoubts},
			want: "AssuranceTooLow", after: restarts{forPassingDoubts: maxPassingDoubts},
		},
		"a cache that differs from etcd": {
			conclusion: cacheDiffers, least: assurance.Assumed,
			want: "AssuranceTooLow: refusing", dropsCheckpoint: true,
		},
	} {
		got := rule(test.conclusion, cmp.Or(test.least, assurance.Agreed), test.before)
		expectEnd(t, name, got.err, test.want)
		if got.restarts != test.after || got.dropCheckpoint != test.dropsCheckpoint || len(got.failures) != test.failures {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

// confirmFacts is what the confirm step meets. Each case changes a pass over three Secrets, of which one was current.
type confirmFacts struct {
	request    Request
	target     target
	now        target
	missing    string
	done       passResult
	status     Status
	conclusion assurance.Conclusion
	auditErr   error
}

func newConfirmFacts() confirmFacts {
	return confirmFacts{
		request:    Request{MinAssurance: Agreed, AskedAt: time.Now()},
		target:     secrets("h1"),
		now:        secrets("h1"),
		done:       passResult{endedAt: time.Now()},
		status:     Status{Counts: Counts{Total: 3, Rewritten: 2, Current: 1}},
		conclusion: concluded(assurance.Agreed),
	}
}

// confirm also returns the steps that were taken, and the status.
func (f confirmFacts) confirm(ctx context.Context) (steps []string, _ Status, _ error) {
	c := &confirmer{
		request:    f.request,
		status:     &reporter{publish: func(Status) {}, clock: clock.RealClock{}, status: f.status},
		awaitBatch: func(context.Context) error { return nil },
		find:       func(context.Context) (target, string, error) { return f.now, f.missing, nil },
		judge: func(context.Context, target, passResult, time.Time) (assurance.Conclusion, error) {
			steps = append(steps, "judge")
			return f.conclusion, nil
		},
		audit: func(context.Context, passResult) error {
			steps = append(steps, "audit")
			return f.auditErr
		},
	}
	_, err := c.confirm(ctx, f.target, f.done)
	return steps, c.status.get(), err
}

func oneFailed(f *confirmFacts) {
	f.status.Counts.Failed = 1
	f.status.Failures = []ObjectReport{newReport("ns/a", "Invalid", "no")}
}

func TestConfirm(t *testing.T) {
	both := []string{"judge", "audit"}
	for name, test := range map[string]struct {
		change    func(*confirmFacts)
		want      string
		steps     []string
		assurance Assurance
	}{
		"nothing is amiss":        {change: func(*confirmFacts) {}, want: "success", steps: both, assurance: Agreed},
		"a dry run":               {change: func(f *confirmFacts) { f.request.DryRun = true }, want: "success"},
		"the resource is gone":    {change: func(f *confirmFacts) { f.missing = "gone" }, want: "start over: gone"},
		"another storage version": {change: func(f *confirmFacts) { f.now = secrets("h2") }, want: "start over: " + targetMoved},
		"an object failed":        {change: oneFailed, want: "ObjectsFailed: 1 of 3 objects could not be rewritten; the first is ns/a"},
		"a failure, and a target that moved": {
			change: func(f *confirmFacts) {
				oneFailed(f)
				f.now = secrets("h2")
			},
			want: "start over",
		},
		"another spec of one generation": {
			change: func(f *confirmFacts) {
				f.target = widgetsStoredAs("v2")
				f.now = widgetsStoredAs("v2")
				f.now.crd.Metadata.ResourceVersion = "10"
			},
			want: "start over: " + specRewritten,
		},
		"not all were listed": {
			change: func(f *confirmFacts) { f.done.unlisted = failf(ReasonMonitorNotSynced, "cut short") },
			want:   "MonitorNotSynced: cut short",
		},
		"another key": {
			change: func(f *confirmFacts) { f.conclusion = assurance.Conclusion{Redo: "another key"} },
			want:   "start over: another key", steps: []string{"judge"},
		},
		"the audit fails": {change: func(f *confirmFacts) { f.auditErr = errors.New("restored") }, want: "restored", steps: both},
	} {
		facts := newConfirmFacts()
		test.change(&facts)
		steps, status, err := facts.confirm(t.Context())
		expectEnd(t, name, err, test.want)
		if !slices.Equal(steps, test.steps) || status.Assurance != test.assurance {
			t.Errorf("%s: took the steps %v, to the assurance %q", name, steps, status.Assurance)
		}
	}
}

// In each case the server reloads its file by itself, and every object was current.
func TestWhenConfirmWaitsForAReload(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*confirmFacts)
		want   time.Duration
	}{
		"the user has just asked": {change: func(*confirmFacts) {}, want: assurance.ReloadPeriod},
		"part of the time is up": {
			change: func(f *confirmFacts) { f.request.AskedAt = time.Now().Add(-time.Minute) },
			want:   assurance.ReloadPeriod - time.Minute,
		},
		"the time is up":        {change: func(f *confirmFacts) { f.request.AskedAt = time.Now().Add(-time.Hour) }},
		"a dry run":             {change: func(f *confirmFacts) { f.request.DryRun = true }},
		"an object failed":      {change: oneFailed},
		"not all were listed":   {change: func(f *confirmFacts) { f.done.unlisted = failf(ReasonMonitorNotSynced, "cut short") }},
		"none was current":      {change: func(f *confirmFacts) { f.status.Counts = Counts{Total: 3, Rewritten: 3} }},
		"the key was named":     {change: func(f *confirmFacts) { f.target.servers.Expect.KeyName = "k1" }},
		"a new storage version": {change: func(f *confirmFacts) { f.target.crd = widgetsStoredAs("v1", "v2").crd }},
	} {
		synctest.Test(t, func(t *testing.T) {
			facts := newConfirmFacts()
			facts.status.Counts = Counts{Total: 3, Current: 3}
			facts.target.servers.State.Servers[0].ReloadsItself = true
			test.change(&facts)
			began := time.Now()
			_, _, _ = facts.confirm(t.Context()) // TestConfirm has the outcomes.
			if waited := time.Since(began); waited != test.want {
				t.Errorf("%s: waited %s, want %s", name, waited, test.want)
			}
		})
	}
}

func TestWhenASuccessWarnsOfAnUnloadedKey(t *testing.T) {
	for name, test := range map[string]struct {
		key       string
		encrypted bool
		counts    Counts
		want      bool
	}{
		"all were current":  {encrypted: true, counts: Counts{Current: 3}, want: true},
		"one was rewritten": {encrypted: true, counts: Counts{Current: 2, Rewritten: 1}},
		"no objects":        {encrypted: true},
		"not encrypted":     {counts: Counts{Current: 3}},
		"the key was named": {key: "k1", encrypted: true, counts: Counts{Current: 3}},
	} {
		request := Request{Encryption: Encryption{KeyName: test.key}}
		if got := keyMayBeUnloaded(request, assurance.Conclusion{Encrypted: test.encrypted}, test.counts); got != test.want {
			t.Errorf("%s: %t", name, got)
		}
	}
}
