// Package engine_test runs pkg/migrator under the shipped RBAC against what real clusters do.
package engine_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

var (
	shared   = harness.Share(harness.Options{NoAudit: true}, install)
	uncached = harness.Share(harness.Options{NoAudit: true, APIServerFlags: []string{"--watch-cache=false"}}, install)
)

func install(ctx context.Context, c *harness.Cluster) error { return c.Install(ctx) }

func TestMain(m *testing.M) {
	code := shared.Run(m)
	uncached.Close()
	os.Exit(code)
}

// fixture is a cluster, and an engine that reaches it through a proxy.
type fixture struct {
	*harness.T
	t       *testing.T
	proxy   *harness.Proxy
	config  *rest.Config
	options migrator.Options
	timeout time.Duration

	// ended is closed when the latest migration has, and result then returns at once.
	ended  <-chan struct{}
	result func() (migrator.Status, error)

	mu sync.Mutex
	// seen holds every status of the latest migration.
	seen []migrator.Status
}

func setUp(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, shared.For(t))
}

// setUpUncached is for tests whose lists must come from etcd.
func setUpUncached(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	return newFixture(t, uncached.For(t))
}

// setUpAlone is for tests that restart or break their cluster.
func setUpAlone(t *testing.T, options harness.Options) *fixture {
	t.Helper()
	t.Parallel()
	h := harness.New(t, options)
	h.Install()
	return newFixture(t, h)
}

func newFixture(t *testing.T, h *harness.T) *fixture {
	t.Helper()
	f := &fixture{T: h, t: t, proxy: h.StartProxy(nil), options: migrator.DefaultOptions(), timeout: harness.Timeout}
	f.config = harness.Via(f.proxy.URL, h.ControllerConfig())
	f.options.SettlePeriod = 0 // The harness waits until a new storage version is really in use.
	return f
}

// staleWidgets returns a CRD that stores v2, with n objects in "default" that are still stored as v1.
func (f *fixture) staleWidgets(w harness.Widgets, n int) harness.Widgets {
	f.t.Helper()
	w = f.InstallWidgets(w)
	f.SeedWidgets(w, "default", n)
	f.SetStorageVersion(w, "v2")
	return w
}

func requestFor(resource schema.GroupVersionResource, namespaces ...string) migrator.Request {
	return migrator.Request{Resource: resource.GroupResource().WithVersion(""), Namespaces: namespaces}
}

// start begins a migration, and returns a function that waits for its end.
func (f *fixture) start(request migrator.Request) (wait func() (migrator.Status, error)) {
	f.t.Helper()
	engine, err := migrator.New(f.config, f.options)
	f.Must(err)
	f.seen = nil
	request.Progress = func(status migrator.Status) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.seen = append(f.seen, status)
	}
	ctx, cancel := context.WithTimeout(f.t.Context(), f.timeout)
	wait = sync.OnceValues(func() (migrator.Status, error) {
		defer cancel()
		status, err := engine.Migrate(ctx, request)
		return status, errors.Join(err, engine.Close())
	})
	ended := make(chan struct{})
	f.ended, f.result = ended, wait
	go func() {
		defer close(ended)
		_, _ = wait()
	}()
	f.t.Cleanup(func() { _, _ = wait() })
	return wait
}

func (f *fixture) expect(want migrator.Reason, wait func() (migrator.Status, error)) migrator.Status {
	f.t.Helper()
	status, err := wait()
	success := want == migrator.ReasonMigrated || want == migrator.ReasonDryRunPassed
	if status.Reason != want || (err == nil) != success {
		f.t.Fatalf("want %s, got error %v and status %+v", want, err, status)
	}
	if success && (status.Counts.Done() != status.Counts.Total || status.Counts.Failed > 0) {
		f.t.Errorf("counts of a success: %+v", status.Counts)
	}
	return status
}

func (f *fixture) run(want migrator.Reason, request migrator.Request) migrator.Status {
	f.t.Helper()
	return f.expect(want, f.start(request))
}

// await returns once some status has had this reason, and this text in its message. It fails at once if the migration ends first.
func (f *fixture) await(reason migrator.Reason, text string) {
	f.t.Helper()
	f.Eventually(func(context.Context) error {
		ended := f.hasEnded()
		if slices.ContainsFunc(f.statuses(), func(s migrator.Status) bool { return s.Reason == reason && strings.Contains(s.Message, text) }) {
			return nil
		}
		missing := fmt.Errorf("no status with reason %s and message %q", reason, text)
		if ended {
			status, err := f.result()
			return harness.Permanent(errors.Join(missing, fmt.Errorf("the migration ended as %+v", status), err))
		}
		return missing
	})
}

func (f *fixture) hasEnded() bool {
	select {
	case <-f.ended:
		return true
	default:
		return false
	}
}

func (f *fixture) statuses() []migrator.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.seen)
}

// holdWrites blocks the engine's writes. reached is closed at the first, and release lets all through.
func (f *fixture) holdWrites() (reached <-chan struct{}, release func()) {
	first, gate := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(first) })
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		if !isWrite(r) {
			return nil
		}
		arrive()
		return harness.Block(gate)
	})
	return first, sync.OnceFunc(func() { close(gate) })
}

// during runs change after the listing and before the first write.
func (f *fixture) during(request migrator.Request, change func()) (wait func() (migrator.Status, error)) {
	f.t.Helper()
	reached, release := f.holdWrites()
	defer release()
	wait = f.start(request)
	select {
	case <-reached:
	case <-f.ended:
		status, err := wait()
		f.t.Fatalf("the migration ended without a write, with error %v and status %+v", err, status)
	}
	change()
	return wait
}

func (f *fixture) expectForms(w harness.Widgets, v1, v2 int) {
	f.t.Helper()
	want := map[string]int{}
	for version, n := range map[string]int{"v1": v1, "v2": v2} {
		if n > 0 {
			want[w.APIVersion(version)] = n
		}
	}
	f.ExpectStored(w.Prefix(), want)
}

func (f *fixture) expectStoredVersions(w harness.Widgets, want ...string) {
	f.t.Helper()
	if got := f.CRD(w.Name()).Status.StoredVersions; !slices.Equal(got, want) {
		f.t.Errorf("storedVersions = %v, want %v", got, want)
	}
}

func (f *fixture) expectCounts(status migrator.Status, want migrator.Counts) {
	f.t.Helper()
	if status.Counts != want {
		f.t.Errorf("counts = %+v, want %+v; %+v %+v", status.Counts, want, status.Failures, status.Findings)
	}
}

func (f *fixture) expectText(got string, wants ...string) {
	f.t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			f.t.Errorf("%q lacks %q", got, want)
		}
	}
}

// expectReport finds an object's report, and checks its reason and message.
func (f *fixture) expectReport(reports []migrator.ObjectReport, name, reason string, texts ...string) {
	f.t.Helper()
	i := slices.IndexFunc(reports, func(r migrator.ObjectReport) bool { return r.Name == name && r.Reason == reason })
	if i < 0 {
		f.t.Fatalf("no %s report for %s in %+v", reason, name, reports)
	}
	f.expectText(reports[i].Message, texts...)
}

func (f *fixture) expectUnchanged(before, after harness.Snapshot) {
	f.t.Helper()
	if diff := before.Diff(after); diff != "" || len(before) == 0 {
		f.t.Errorf("%d objects, with changes:\n%s", len(before), diff)
	}
}

func isWrite(r *http.Request) bool {
	return r.Method == http.MethodPatch && !r.URL.Query().Has("dryRun")
}

func isWriteOf(r *http.Request, name string) bool {
	return isWrite(r) && strings.HasSuffix(r.URL.Path, "/"+name)
}

func isListOf(r *http.Request, resource string) bool {
	return r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/"+resource)
}
