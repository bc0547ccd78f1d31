// Package controller_test runs the real svm-controller under the shipped RBAC, and judges it by what etcd holds.
package controller_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// The harness itself waits until a new storage version is really written.
const noSettling = "--settle-period=0"

var (
	// served has one controller for all its tests.
	served = harness.Share(harness.Options{}, func(ctx context.Context, c *harness.Cluster) error {
		if err := c.Install(ctx); err != nil {
			return err
		}
		_, err := c.StartController(ctx, noSettling, "--concurrent-migration-syncs=20")
		return err
	})
	// bare is for tests that start controllers of their own, and so cannot be parallel.
	bare = harness.Share(harness.Options{}, func(ctx context.Context, c *harness.Cluster) error { return c.Install(ctx) })
)

func TestMain(m *testing.M) {
	code := served.Run(m)
	bare.Close()
	os.Exit(code)
}

// exclusive returns a cluster with no controller, no migration and no Lease.
func exclusive(t *testing.T) *harness.T {
	t.Helper()
	h := bare.For(t)
	h.Must(h.SVM.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	h.Must(h.Kube.CoordinationV1().Leases(harness.ControllerNamespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	return h
}

// staleWidgets returns a new CRD that stores v2, with n objects that etcd holds as v1.
func staleWidgets(h *harness.T, n int) harness.Widgets {
	w := h.InstallWidgets(harness.Widgets{})
	h.SeedWidgets(w, "default", n)
	h.SetStorageVersion(w, "v2")
	return w
}

func specOf(w harness.Widgets) svmv1.StorageVersionMigrationSpec { return harness.SpecFor(w.GVR("v2")) }

// slowly returns a spec that stays Running, given harness.SlowObjects, until the test lifts its limit.
func slowly(w harness.Widgets) svmv1.StorageVersionMigrationSpec {
	spec := specOf(w)
	spec.MaxQPS = 1
	return spec
}

func expectMigrated(h *harness.T, w harness.Widgets, n int) {
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): n})
}

func patchSpec(t *testing.T, h *harness.T, name, spec string) {
	t.Helper()
	_, err := h.SVM.Patch(t.Context(), name, types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{})
	h.Must(err)
}

func ready(m *harness.Migration) metav1.Condition {
	if condition := meta.FindStatusCondition(m.Status.Conditions, svmv1.ConditionReady); condition != nil {
		return *condition
	}
	return metav1.Condition{}
}

func hasReason(reason string) func(*harness.Migration) bool {
	return func(m *harness.Migration) bool { return ready(m).Reason == reason }
}

func underWay(m *harness.Migration) bool { return m.Status.Counts.Rewritten > 0 }

func expectFailure(t *testing.T, h *harness.T, name, reason, words string) *harness.Migration {
	t.Helper()
	m := h.WaitPhase(name, svmv1.PhaseFailed)
	if got := ready(m); got.Reason != reason || !strings.Contains(got.Message, words) {
		t.Errorf("failed with %s: %s; want %s and the words %q", got.Reason, got.Message, reason, words)
	}
	return m
}

// migratedStays returns a check that etcd holds exactly n migrated objects.
func migratedStays(h *harness.T, w harness.Widgets, n int) func(context.Context) error {
	return func(ctx context.Context) error {
		forms, err := h.Cluster.Forms(ctx, w.Prefix())
		if got := forms[w.APIVersion("v2")]; err == nil && got != n {
			return fmt.Errorf("etcd holds %d migrated objects, want %d", got, n)
		}
		return err
	}
}

// writesTo counts the controller's writes to a CRD's objects.
func writesTo(h *harness.T, w harness.Widgets) (n int) {
	for _, entry := range h.Audit(harness.ControllerUser) {
		if entry.Verb == "patch" && entry.ObjectRef.APIGroup == w.Group && !strings.Contains(entry.RequestURI, "dryRun") {
			n++
		}
	}
	return n
}

func isWidgetWrite(r *http.Request) bool {
	return r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/widgets/") && !r.URL.Query().Has("dryRun")
}

func startBehind(h *harness.T, proxy *harness.Proxy, flags ...string) *harness.Process {
	return h.StartControllerAs(harness.Via(proxy.URL, h.ControllerConfig()), append(flags, noSettling)...)
}
