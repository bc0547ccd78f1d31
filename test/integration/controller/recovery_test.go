package controller_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func reaches(counter *atomic.Int64, n int64) func(context.Context) error {
	return func(context.Context) error {
		if got := counter.Load(); got < n {
			return fmt.Errorf("saw %d requests, want %d", got, n)
		}
		return nil
	}
}

func TestThreeKillsCostFewWrites(t *testing.T) {
	h := exclusive(t)
	const n = 3000
	w := staleWidgets(h, n)
	var writes atomic.Int64
	// A controller's writes hang from some point on, so that it cannot finish before it is killed.
	startUntil := func(limit int64) *harness.Process {
		return startBehind(h, h.StartProxy(func(r *http.Request) harness.Fault {
			if !isWidgetWrite(r) {
				return nil
			}
			if writes.Load() >= limit {
				return harness.Block(nil)
			}
			writes.Add(1)
			return nil
		}))
	}
	name := h.Submit(specOf(w))
	for _, killAt := range []int64{400, 1200, 2000} {
		controller := startUntil(killAt + 500)
		h.WaitFor(name, func(m *harness.Migration) bool { return m.Status.Checkpoint != "" })
		h.EventuallyDuring(name, reaches(&writes, killAt))
		controller.Kill()
		if h.Forms(w.Prefix())[w.APIVersion("v1")] == 0 {
			t.Fatal("the kill came after the last write")
		}
	}
	startUntil(math.MaxInt64)
	counts := h.WaitPhase(name, svmv1.PhaseSucceeded).Status.Counts
	expectMigrated(h, w, n)
	// What was written after the last checkpoint counts as superseded.
	if counts.Total != n || counts.Rewritten+counts.Superseded != n {
		t.Errorf("counts are %+v", counts)
	}
	if writes.Load() > n*11/10 {
		t.Errorf("%d objects took %d writes", n, writes.Load())
	}
}

func TestResultIsRetriedUntilStored(t *testing.T) {
	h := exclusive(t)
	const n = 10
	w := staleWidgets(h, n)
	var refusals atomic.Int64
	startBehind(h, h.StartProxy(func(r *http.Request) harness.Fault {
		// storedVersions is trimmed once the verdict is recorded, so later status writes carry the result.
		if r.Method != http.MethodPut || !strings.Contains(r.URL.Path, svmv1.Plural) {
			return nil
		}
		if crd, err := h.Cluster.CRD(r.Context(), w.Name()); err != nil || len(crd.Status.StoredVersions) > 1 || refusals.Add(1) > 3 {
			return nil
		}
		return harness.Fail(http.StatusInternalServerError)
	}))
	if counts := h.Migrate(specOf(w)).Status.Counts; counts.Rewritten != n || refusals.Load() <= 3 {
		t.Errorf("counts are %+v after %d attempts", counts, refusals.Load())
	}
	if writes := writesTo(h, w); writes != n {
		t.Errorf("%d objects took %d writes", n, writes)
	}
}

func TestStaleCacheNeverRerunsAMigration(t *testing.T) {
	h := exclusive(t)
	w := staleWidgets(h, 10)
	name := h.Submit(specOf(w))
	outdated, err := h.SVM.List(t.Context(), metav1.ListOptions{})
	h.Must(err)
	first := h.StartController(noSettling)
	finished := h.WaitPhase(name, svmv1.PhaseSucceeded)
	h.Must(first.Stop())
	writes := writesTo(h, w)

	// This controller's informer lists the migration as it was before it began, and never learns more.
	var reads atomic.Int64
	startBehind(h, h.StartProxy(func(r *http.Request) harness.Fault {
		query := r.URL.Query()
		switch {
		case !strings.HasSuffix(r.URL.Path, svmv1.GroupName+"/v1/"+svmv1.Plural):
			if strings.Contains(r.URL.Path, name) {
				reads.Add(1)
			}
			return nil
		case query.Has("sendInitialEvents"):
			return harness.Fail(http.StatusBadRequest) // makes it list
		case query.Has("watch"):
			return harness.Block(nil)
		}
		r.URL.RawQuery = "resourceVersionMatch=Exact&resourceVersion=" + outdated.ResourceVersion
		return nil
	}))
	h.Eventually(reaches(&reads, 1))
	h.Consistently(quiet, func(ctx context.Context) error {
		m, err := h.SVM.Get(ctx, name, metav1.GetOptions{})
		if err == nil && (m.ResourceVersion != finished.ResourceVersion || reads.Load() > 1) {
			return fmt.Errorf("after %d requests, the status is %+v", reads.Load(), m.Status)
		}
		return err
	})
	if again := writesTo(h, w) - writes; again > 0 {
		t.Errorf("%d objects were written again", again)
	}
}

func TestFinishedMigrationsCostNoRequests(t *testing.T) {
	h := exclusive(t)
	spec := harness.SpecFor(harness.Secrets.GroupVersion().WithResource("limitranges"))
	spec.TTLSecondsAfterFinished = new(int32(3600))
	first := h.StartController(noSettling)
	for range 5 {
		h.Migrate(spec)
	}
	h.Must(first.Stop())

	var watches, others atomic.Int64
	startBehind(h, h.StartProxy(func(r *http.Request) harness.Fault {
		if strings.Contains(r.URL.Path, svmv1.GroupName+"/v1/"+svmv1.Plural+"/") || r.Method != http.MethodGet {
			others.Add(1)
		} else if strings.Contains(r.URL.Path, svmv1.Plural) && r.URL.Query().Has("watch") {
			watches.Add(1)
		}
		return nil
	}))
	h.Eventually(reaches(&watches, 1))
	h.Consistently(quiet, func(context.Context) error {
		if others.Load() > 0 {
			return errors.New("an idle controller wrote, or read a finished migration")
		}
		return nil
	})
}
