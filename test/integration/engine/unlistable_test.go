package engine_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/svm-controller/svm-controller/pkg/migrator"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestObjectThatCannotBeConvertedHidesOthers(t *testing.T) {
	f := setUpUncached(t)
	var broken atomic.Bool
	webhook := f.StartConversionWebhook(func(object *unstructured.Unstructured, _ string) error {
		if broken.Load() && object.GetNamespace() == "b" && object.GetName() == harness.WidgetName(1) {
			return errors.New("unconvertible")
		}
		return nil
	})
	w := f.InstallWidgets(harness.Widgets{Conversion: webhook.Conversion})
	for _, namespace := range []string{"a", "b", "c"} {
		f.SeedWidgets(w, namespace, 3)
	}
	f.SetStorageVersion(w, "v2")
	broken.Store(true)

	f.options.MonitorSyncTimeout = 3 * time.Second
	request := requestFor(w.GVR(""))
	status := f.run(migrator.ReasonMonitorNotSynced, request)
	f.expectText(status.Message, "after b/"+harness.WidgetName(0), "unconvertible")
	f.expectForms(w, 2, 7)

	// The checkpoint must not have passed over what was never listed.
	broken.Store(false)
	request.Checkpoint = status.Checkpoint
	f.run(migrator.ReasonMigrated, request)
	f.expectForms(w, 0, 9)
}
