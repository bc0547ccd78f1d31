package trigger_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathCRDs(t *testing.T) {
	c := newCluster(t, harness.Options{})
	stale := c.staleWidgets(harness.Widgets{})
	excluded := c.staleWidgets(harness.Widgets{Group: "excluded.example.com"})
	optedOut := c.staleWidgets(harness.Widgets{})
	c.Kubectl("annotate", "crd", optedOut.Name(), "svm.dev/auto-migrate=false")
	const exclude = "--auto-trigger-exclude=*.excluded.example.com"

	// A first install migrates the stale CRD and nothing else. No poll follows the first, so the rest is the watch's work.
	controller := c.start(exclude, "--auto-trigger-poll-period=1h")
	c.awaitStored(stale.Prefix(), stale.APIVersion("v2"), 3)
	c.awaitAllHandled()
	c.expectMigrations("", 1)
	c.ExpectStored(optedOut.Prefix(), map[string]int{optedOut.APIVersion("v1"): 3})

	changed := c.staleWidgets(harness.Widgets{})
	c.Kubectl("annotate", "crd", optedOut.Name(), "svm.dev/auto-migrate-")
	c.awaitStored(changed.Prefix(), changed.APIVersion("v2"), 3)
	c.awaitStored(optedOut.Prefix(), optedOut.APIVersion("v2"), 3)
	c.awaitAllHandled()
	if stored := c.CRD(changed.Name()).Status.StoredVersions; !slices.Equal(stored, []string{"v2"}) {
		t.Errorf("storedVersions is %v", stored)
	}

	// A rollback while the controller is down is the only new work.
	controller.Kill()
	c.SetStorageVersion(stale, "v1")
	restarted := time.Now()
	controller = c.start(exclude)
	c.awaitStored(stale.Prefix(), stale.APIVersion("v1"), 3)
	c.awaitAllHandled()
	c.awaitPass(restarted)
	c.expectMigrations("", 4)

	// Kubernetes' own migrator trims storedVersions even when it fails.
	c.Must(controller.Stop())
	c.SetStorageVersion(stale, "v2")
	c.FailBuiltInMigration(stale, "v2")
	c.start(exclude, "--auto-trigger-retention=1s")
	c.awaitStored(stale.Prefix(), stale.APIVersion("v2"), 3)
	c.awaitAllHandled()
	c.Eventually(func(ctx context.Context) error {
		left, err := c.migrationsOf(ctx, "")
		if len(left) > 0 {
			return fmt.Errorf("%d migrations are not cleaned up", len(left))
		}
		return err
	})
	c.awaitPass(time.Now())
	c.expectMigrations("", 0)
	c.ExpectStored(excluded.Prefix(), map[string]int{excluded.APIVersion("v1"): 3})
}

func TestFailuresBackOffAcrossRestarts(t *testing.T) {
	c := newCluster(t, harness.Options{})
	w := c.staleWidgets(harness.Widgets{})
	c.SeedWidgets(w, "frozen", 1)
	c.SetStorageVersion(w, "v1")
	refusal := c.StartAdmissionWebhook(harness.Admission{
		Resource: w.GVR("").GroupResource(), Namespace: "frozen",
		Validate: func(*admissionv1.AdmissionRequest) error { return errors.New("frozen") },
	})

	const backoff = "--auto-trigger-backoff=2s"
	controller := c.start(backoff)
	c.awaitRecord(func(r record) bool { return r.Started[w.Name()].Failures >= 1 })
	controller.Kill()
	controller = c.start(backoff)
	c.awaitRecord(func(r record) bool { return r.Started[w.Name()].Failures >= 2 })
	c.Must(refusal.Remove(t.Context()))
	c.awaitAllHandled()
	c.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v1"): 4})

	attempts, err := c.migrationsOf(t.Context(), w.Name())
	c.Must(err)
	if len(attempts) < 3 {
		t.Fatalf("%d attempts, want at least 3", len(attempts))
	}
	for i, failed := range attempts[:len(attempts)-1] {
		if waited, want := attempts[i+1].CreationTimestamp.Sub(failed.Status.CompletionTime.Time), 2*time.Second<<i; waited < want {
			t.Errorf("retry %d came after %s, want at least %s", i+1, waited, want)
		}
	}

	// A record from a later release is neither used nor overwritten.
	const future = `{"version":2}`
	c.Kubectl("-n", harness.ControllerNamespace, "patch", "configmap", recordName, "-p", fmt.Sprintf(`{"data":{"record.json":%q}}`, future))
	c.awaitPass(time.Now())
	kept := c.Kubectl("-n", harness.ControllerNamespace, "get", "configmap", recordName, `-o=jsonpath={.data.record\.json}`)
	if kept != future || !strings.Contains(controller.Logs(), "format version 2") {
		t.Errorf("want the record kept and an error logged, got %s", kept)
	}
}
