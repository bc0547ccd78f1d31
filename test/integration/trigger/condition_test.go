package trigger_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// condition returns a check of StorageMigrating, and of who set it.
func (c cluster) condition(w harness.Widgets, status apiextensionsv1.ConditionStatus, reason string, ours bool) func(context.Context) error {
	return func(ctx context.Context) error {
		crd, err := c.Cluster.CRD(ctx, w.Name())
		if err == nil && !slices.ContainsFunc(crd.Status.Conditions, func(c apiextensionsv1.CustomResourceDefinitionCondition) bool {
			return c.Type == apiextensionsv1.StorageMigrating && c.Status == status && c.Reason == reason && strings.HasPrefix(c.Message, "svm-controller") == ours
		}) {
			return fmt.Errorf("want StorageMigrating=%s for %s, got %+v", status, reason, crd.Status.Conditions)
		}
		return err
	}
}

func (c cluster) expectStoredVersions(w harness.Widgets, want ...string) {
	c.t.Helper()
	if stored := c.CRD(w.Name()).Status.StoredVersions; !slices.Equal(stored, want) {
		c.t.Errorf("storedVersions is %v, want %v", stored, want)
	}
}

func TestMainPathCondition(t *testing.T) {
	c := newCluster(t, harness.Options{NoAudit: true})
	w := c.InstallWidgets(harness.Widgets{})
	c.SeedWidgets(w, "default", harness.SlowObjects)
	c.SeedWidgets(w, "frozen", 1)
	c.SetStorageVersion(w, "v2")
	refusal := c.StartAdmissionWebhook(harness.Admission{
		Resource: w.GVR("").GroupResource(), Namespace: "frozen",
		Validate: func(*admissionv1.AdmissionRequest) error { return errors.New("frozen") },
	})
	c.StartController("--settle-period=1s")
	spec := harness.SpecFor(w.GVR(""))
	spec.MaxQPS = 1

	name := c.Submit(spec)
	c.EventuallyDuring(name, c.condition(w, "True", "MigrationRunning", true))
	c.Kubectl("delete", "svm", name)
	c.Eventually(c.condition(w, "False", "MigrationStopped", true))

	name = c.Submit(spec)
	c.EventuallyDuring(name, c.condition(w, "True", "MigrationRunning", true))
	c.SetMaxQPS(name, 1000)
	c.WaitPhase(name, svmv1.PhaseFailed)
	c.Eventually(c.condition(w, "False", "MigrationFailed", true))
	c.expectStoredVersions(w, "v1", "v2")

	c.Must(refusal.Remove(t.Context()))
	c.Migrate(harness.SpecFor(w.GVR("")))
	c.Must(c.condition(w, "False", "MigrationSucceeded", true)(t.Context()))
	c.expectStoredVersions(w, "v2")
}

func TestBesideTheBuiltInMigrator(t *testing.T) {
	c := newCluster(t, harness.Options{NoAudit: true})
	w := c.staleWidgets(harness.Widgets{})
	release := make(chan struct{})
	var writing atomic.Bool
	held := c.StartProxy(func(r *http.Request) harness.Fault {
		if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/widgets/") {
			writing.Store(true)
			return harness.Block(release)
		}
		return nil
	})
	c.Adopt(c.StartGarbageCollector(t.Context(), "--controllers=storage-version-migrator-controller", "--kubeconfig="+c.WriteKubeconfig(harness.Via(held.URL, c.Config))))
	c.Apply(fmt.Sprintf("---\n{apiVersion: storagemigration.k8s.io/v1, kind: StorageVersionMigration, metadata: {name: built-in}, spec: {resource: {group: %s, resource: widgets}}}", w.Group))
	c.Eventually(func(context.Context) error {
		if !writing.Load() {
			return errors.New("the built-in migrator has not begun to write")
		}
		return nil
	})

	// Ours begins later and ends first. The other goes by its condition, which must still be there.
	c.start()
	c.awaitStored(w.Prefix(), w.APIVersion("v2"), 3)
	c.awaitAllHandled()
	c.Must(c.condition(w, "True", "MigrationRunning", false)(t.Context()))
	c.expectStoredVersions(w, "v2")

	close(release)
	c.Kubectl("wait", "storageversionmigrations.storagemigration.k8s.io/built-in", "--for=condition=Succeeded", "--timeout="+harness.Timeout.String())
	c.Eventually(c.condition(w, "False", "MigrationSucceeded", false))
	c.expectStoredVersions(w, "v2")
	c.expectMigrations("", 1)
}
