package engine_test

import (
	"errors"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMonitorsAreSharedWhileInUse(t *testing.T) {
	f := setUp(t)
	w := f.staleWidgets(harness.Widgets{}, 3)
	monitors, err := gcmonitor.New(f.config, gcmonitor.Options{GracePeriod: time.Second, SyncTimeout: harness.Timeout})
	f.Must(err)
	query := gcmonitor.Query{Resource: w.GVR("")}
	first, releaseFirst := monitors.Acquire(t.Context(), query)
	snapshot, err := first.Wait(t.Context())
	f.Must(err)
	if state := first.State(); state.Phase != gcmonitor.Synced || len(snapshot.Objects) != 3 || snapshot.Objects[2].Key() != "default/"+harness.WidgetName(2) {
		t.Fatalf("state %+v, objects %v", state, snapshot.Objects)
	}
	shares := func(notOlderThan string) bool {
		query.NotOlderThan = notOlderThan
		monitor, release := monitors.Acquire(t.Context(), query)
		defer release()
		return monitor == first
	}
	if !shares(snapshot.ResourceVersion) || shares(snapshot.ResourceVersion+"0") || shares("") {
		t.Error("a monitor must be shared exactly when it is recent enough")
	}
	if releaseFirst(); shares(snapshot.ResourceVersion) {
		t.Error("a released monitor was kept")
	}

	absent, release := monitors.Acquire(t.Context(), gcmonitor.Query{Resource: schema.GroupVersionResource{Resource: "absent"}})
	defer release()
	_, err = absent.Wait(t.Context())
	if failure, ok := errors.AsType[*gcmonitor.SyncError](err); !ok || failure.Phase != gcmonitor.Missing {
		t.Errorf("error = %v, want a missing resource", err)
	}
}
