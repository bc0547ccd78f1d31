package engine_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

// overtake has another client write a Widget just before each of the engine's writes to it, and counts those.
func (f *fixture) overtake(w harness.Widgets, name string) (writes *atomic.Int64) {
	writes = &atomic.Int64{}
	f.proxy.SetHook(func(r *http.Request) harness.Fault {
		if isWriteOf(r, name) {
			f.patch(w.GVR("v2"), "default", name, fmt.Sprintf(`{"metadata":{"labels":{"write":"%d"}}}`, writes.Add(1)))
		}
		return nil
	})
	return writes
}

func TestABusyObjectIsRelabelledOnceItsClientPauses(t *testing.T) {
	f := setUp(t)
	webhook := f.StartConversionWebhook(nil)
	w, busy := f.staleWidgets(harness.Widgets{Conversion: webhook.Conversion}, 5), harness.WidgetName(3)
	writes := f.overtake(w, busy)

	wait := f.start(requestFor(w.GVR("")))
	f.await(migrator.ReasonOutage, "the field manager editor keeps changing default/"+busy)
	for writes.Load() < 100 && !f.hasEnded() { // More tries than an error of the server would get.
		time.Sleep(100 * time.Millisecond)
	}
	f.proxy.SetHook(nil)
	f.expect(migrator.ReasonMigrated, wait)
	f.expectForms(w, 0, 5)
	f.expectOwnership(w, busy, "editor v2 labels", "seed v2 color size")
}

func TestAnObjectThatStaysBusyHoldsBackTheTrim(t *testing.T) {
	f := setUp(t)
	f.options.RetryTimeout = 2 * time.Second
	w, busy := f.staleWidgets(harness.Widgets{}, 5), harness.WidgetName(3)
	f.overtake(w, busy)

	status := f.run(migrator.ReasonObjectsFailed, requestFor(w.GVR("")))
	f.expectReport(status.Failures, busy, migrator.FailureConflict, "the field manager editor", "Pause that client")
	if stored := f.CRD(w.Name()).Status.StoredVersions; status.Counts.Failed != 1 || len(stored) != 2 {
		t.Errorf("counts %+v, storedVersions %v", status.Counts, stored)
	}
	f.expectOwnership(w, busy, "editor v2 labels", "seed v1 color size")
	f.expectOwnership(w, harness.WidgetName(4), "seed v2 color size")
}
