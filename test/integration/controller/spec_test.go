package controller_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// quiet is long enough for a migration that has not stopped to show it.
const quiet = 1500 * time.Millisecond

func TestMainPathValidation(t *testing.T) {
	t.Parallel()
	h := served.For(t)
	type spec = svmv1.StorageVersionMigrationSpec
	for field, edit := range map[string]func(*spec){
		"spec.resource.resource":       func(s *spec) { s.Resource.Resource = "" },
		"spec.resource.group":          func(s *spec) { s.Resource.Group = "apps/v1" },
		"spec.namespaces[0]":           func(s *spec) { s.Namespaces = []string{"Not A Name"} },
		"spec.storageVersion":          func(s *spec) { s.StorageVersion = "example.com/v2" },
		"spec.maxQPS":                  func(s *spec) { s.MaxQPS = -1 },
		"spec.mutation":                func(s *spec) { s.Mutation = "Sometimes" },
		"spec.subresource":             func(s *spec) { s.Subresource = "scale" },
		"spec.activeDeadlineSeconds":   func(s *spec) { s.ActiveDeadlineSeconds = new(int64(0)) },
		"spec.ttlSecondsAfterFinished": func(s *spec) { s.TTLSecondsAfterFinished = new(int32(-1)) },
	} {
		invalid := harness.SpecFor(harness.Secrets)
		edit(&invalid)
		if _, err := h.Cluster.Submit(t.Context(), invalid); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), field) {
			t.Errorf("got %v, want %s to be refused", err, field)
		}
	}

	suspended := harness.SpecFor(harness.Secrets)
	suspended.Suspend = true
	name := h.Submit(suspended)
	for field, value := range map[string]string{
		"resource": `{"resource":"pods"}`, "namespaces": `["a"]`, "storageVersion": `"v2"`, "dryRun": "true", "retryOf": `"other"`, "encryption": `{"keyName":"k2"}`,
	} {
		patch := fmt.Appendf(nil, `{"spec":{%q:%s}}`, field, value)
		_, err := h.SVM.Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
		if err == nil || !strings.Contains(err.Error(), field+" is immutable") {
			t.Errorf("changing %s gave %v", field, err)
		}
	}
}

func TestMisspeltResourceWaitsAndThenFails(t *testing.T) {
	h := exclusive(t)
	waiting := h.StartController("--monitor-grace-period=1h")
	name := h.Submit(svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Resource: "secrts"}})
	if m := h.WaitFor(name, hasReason(svmv1.ReasonWaitingForResource)); m.Status.Phase != svmv1.PhasePending {
		t.Errorf("the phase is %s, want Pending", m.Status.Phase)
	}
	h.Must(waiting.Stop())
	h.StartController("--monitor-grace-period=1s")
	expectFailure(t, h, name, svmv1.ReasonResourceNotFound, "secrets")
	expectEvent(h, name, "Warning", svmv1.ReasonResourceNotFound)
}

func TestSuspendAndLiveMaxQPS(t *testing.T) {
	t.Parallel()
	h := served.For(t)
	const n = harness.SlowObjects
	w := staleWidgets(h, n)
	name := h.Submit(slowly(w))
	h.WaitFor(name, func(m *harness.Migration) bool { return underWay(m) && m.Status.EstimatedCompletionTime != nil })

	patchSpec(t, h, name, `{"suspend":true}`)
	paused := h.WaitPhase(name, svmv1.PhaseSuspended)
	h.Consistently(quiet, migratedStays(h, w, int(paused.Status.Counts.Rewritten)))
	expectEvent(h, name, "Normal", svmv1.ReasonSuspended)

	patchSpec(t, h, name, `{"suspend":false}`)
	h.WaitFor(name, func(m *harness.Migration) bool { return m.Status.Counts.Rewritten > paused.Status.Counts.Rewritten })
	h.SetMaxQPS(name, 0)
	done := h.WaitPhase(name, svmv1.PhaseSucceeded)
	expectMigrated(h, w, n)
	if done.Status.Counts.Rewritten != n || !done.Status.StartTime.Equal(paused.Status.StartTime) {
		t.Errorf("the run did not carry on where it was: %+v", done.Status)
	}
	if took := done.Status.CompletionTime.Sub(done.Status.StartTime.Time); took >= n*time.Second {
		t.Errorf("it took %s, as if the limit had not been lifted", took)
	}

	// An edit after the end changes nothing but observedGeneration.
	patchSpec(t, h, name, `{"suspend":true}`)
	h.Eventually(func(ctx context.Context) error {
		m, err := h.SVM.Get(ctx, name, metav1.GetOptions{})
		if err == nil && (m.Status.ObservedGeneration != m.Generation || m.Status.Phase != svmv1.PhaseSucceeded) {
			return fmt.Errorf("generation %d has the status %+v", m.Generation, m.Status)
		}
		return err
	})
}

func TestMigrationsOfOneResourceQueue(t *testing.T) {
	t.Parallel()
	h := served.For(t)
	w := staleWidgets(h, harness.SlowObjects)
	// The names sort against the ages, which are in whole seconds.
	var names []string
	for _, prefix := range []string{"c", "b", "a"} {
		m, err := h.SVM.Create(t.Context(), &harness.Migration{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix}, Spec: slowly(w)}, metav1.CreateOptions{})
		h.Must(err)
		names = append(names, m.Name)
		time.Sleep(time.Second)
	}
	queuedBehind := func(name, ahead string) {
		h.WaitFor(name, func(m *harness.Migration) bool {
			return ready(m).Reason == svmv1.ReasonQueued && strings.Contains(ready(m).Message, ahead)
		})
	}
	h.WaitFor(names[0], underWay)
	queuedBehind(names[1], names[0])
	queuedBehind(names[2], names[1])

	patchSpec(t, h, names[0], `{"suspend":true}`)
	h.WaitFor(names[1], underWay)
	queuedBehind(names[2], names[1])

	patchSpec(t, h, names[0], `{"suspend":false,"maxQPS":0}`)
	queuedBehind(names[0], names[1])
	for _, name := range names[1:] {
		h.SetMaxQPS(name, 0)
	}
	for _, name := range names {
		h.WaitPhase(name, svmv1.PhaseSucceeded)
	}
	expectMigrated(h, w, harness.SlowObjects)
}

func TestDeletionStopsTheWork(t *testing.T) {
	t.Parallel()
	h := served.For(t)
	w := staleWidgets(h, harness.SlowObjects)
	name := h.Submit(slowly(w))
	h.WaitFor(name, underWay)
	h.Must(h.SVM.Delete(t.Context(), name, metav1.DeleteOptions{}))

	// A dry run starts only after the deleted migration has stopped.
	dryRun := specOf(w)
	dryRun.DryRun = true
	h.Migrate(dryRun)
	forms := h.Forms(w.Prefix())
	h.Consistently(quiet, migratedStays(h, w, forms[w.APIVersion("v2")]))
	if versions := h.CRD(w.Name()).Status.StoredVersions; forms[w.APIVersion("v1")] == 0 || len(versions) != 2 {
		t.Errorf("the work went on: etcd holds %v, and storedVersions is %v", forms, versions)
	}
}

func TestRetryOf(t *testing.T) {
	t.Parallel()
	h := served.For(t)
	const n = 40
	w := staleWidgets(h, n)
	refused := harness.WidgetName(7)
	webhook := h.StartAdmissionWebhook(harness.Admission{
		Resource: w.GVR("v2").GroupResource(),
		Validate: func(request *admissionv1.AdmissionRequest) error {
			if request.Name == refused {
				return errors.New("frozen for the holidays")
			}
			return nil
		},
	})
	failed := expectFailure(t, h, h.Submit(specOf(w)), svmv1.ReasonObjectsFailed, "")
	if failures := failed.Status.Failures; len(failures) != 1 || failures[0].Name != refused || !strings.Contains(failures[0].Message, "holidays") {
		t.Errorf("the failures are %+v", failures)
	}
	h.Must(webhook.Remove(t.Context()))

	retry := specOf(w)
	retry.RetryOf = failed.Name
	writes := writesTo(h, w)
	succeeded := h.Migrate(retry)
	expectMigrated(h, w, n)
	if more := writesTo(h, w) - writes; more > 3 || succeeded.Status.Counts.Total != n {
		t.Errorf("the retry of one object took %d writes, and has the counts %+v", more, succeeded.Status.Counts)
	}

	for words, edit := range map[string]func(*svmv1.StorageVersionMigrationSpec){
		"does not exist":   func(s *svmv1.StorageVersionMigrationSpec) { s.RetryOf = "no/such name" },
		"has not failed":   func(s *svmv1.StorageVersionMigrationSpec) { s.RetryOf = succeeded.Name },
		"another resource": func(s *svmv1.StorageVersionMigrationSpec) { s.Resource.Resource = "gadgets" },
		"other namespaces": func(s *svmv1.StorageVersionMigrationSpec) { s.Namespaces = []string{"default"} },
		"dryRun":           func(s *svmv1.StorageVersionMigrationSpec) { s.DryRun = true },
	} {
		invalid := retry
		edit(&invalid)
		expectFailure(t, h, h.Submit(invalid), svmv1.ReasonInvalidRequest, words)
	}
}

func TestActiveDeadline(t *testing.T) {
	t.Parallel()
	h := served.For(t)
	w := staleWidgets(h, harness.SlowObjects)
	limited := slowly(w)
	limited.ActiveDeadlineSeconds = new(int64(2))
	limited.Suspend = true
	suspended := h.Submit(limited)
	limited.Suspend = false

	expectFailure(t, h, h.Submit(limited), svmv1.ReasonDeadlineExceeded, "activeDeadlineSeconds (2)")
	h.WaitPhase(suspended, svmv1.PhaseSuspended) // it is older, but its time has not begun

	ahead := h.Submit(slowly(w))
	h.WaitFor(ahead, underWay)
	expectFailure(t, h, h.Submit(limited), svmv1.ReasonDeadlineExceeded, ahead)
	h.Must(h.SVM.Delete(t.Context(), ahead, metav1.DeleteOptions{}))
}

func TestTTLAfterFinished(t *testing.T) {
	t.Parallel()
	h := served.For(t)
	spec := harness.SpecFor(harness.Secrets.GroupVersion().WithResource("limitranges"))
	kept := h.Migrate(spec)
	spec.TTLSecondsAfterFinished = new(int32(3))
	// The finalizer keeps the result in view, however late the test looks.
	m, err := h.SVM.Create(t.Context(), &harness.Migration{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "expiring-", Finalizers: []string{"example.com/hold"}}, Spec: spec,
	}, metav1.CreateOptions{})
	h.Must(err)
	m = h.WaitPhase(m.Name, svmv1.PhaseSucceeded)
	h.Eventually(func(ctx context.Context) (err error) {
		if m, err = h.SVM.Get(ctx, m.Name, metav1.GetOptions{}); err != nil {
			return harness.Permanent(err)
		}
		if m.DeletionTimestamp == nil {
			return errors.New("it is not deleted")
		}
		return nil
	})
	if age := m.DeletionTimestamp.Sub(m.Status.CompletionTime.Time); age < 3*time.Second {
		t.Errorf("it was deleted after %s", age)
	}
	h.WaitPhase(kept.Name, svmv1.PhaseSucceeded)
}
