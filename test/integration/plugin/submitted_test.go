package plugin

import (
	"testing"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestMainPathSubmitWaitRetry(t *testing.T) {
	t.Parallel()
	h := shared.For(t)
	w := staleWidgets(h, harness.Widgets{}, 6)
	webhook := refuse(h, w, harness.WidgetName(2))
	idle := harness.UniqueName("idle")
	expect(t, h.Plugin("migrate", h.InstallWidgets(harness.Widgets{}).Name(), "--submit", "--suspend", "--name", idle), 0, "kubectl svm wait "+idle)

	name := harness.Decode[migrations](t, expect(t, h.Plugin("migrate", w.Name(), "--submit", "-o", "json"), 0)).Migrations[0].Name
	// The suspended migration never ends, so only the failure can end this wait.
	expect(t, h.Plugin("wait", idle, "svm/"+name), 1, "default/widget-000002", "kubectl svm retry "+name)
	expect(t, h.Plugin("status"), 0, name+" Failed", idle)
	expect(t, h.Plugin("wait", idle, "--timeout=300ms"), 3, "not finished after 300ms")
	expect(t, h.Plugin("retry", idle), 1, "only a failed migration")
	expect(t, h.Plugin("wait", "absent"), 1, `"absent" not found`)

	h.Must(webhook.Remove(t.Context()))
	result := expect(t, h.Plugin("retry", name, "--wait", "-o", "json"), 0)
	if m := harness.Decode[migrations](t, result).Migrations[0]; m.Phase != svmv1.PhaseSucceeded || m.Assurance == "" {
		t.Error(result)
	}
	h.ExpectStored(w.Prefix(), map[string]int{w.APIVersion("v2"): 6})
	for _, m := range harness.Decode[migrations](t, expect(t, h.Plugin("status", "-o", "json"), 0)).Migrations {
		if m.Name == name {
			t.Errorf("status still shows %s after its retry succeeded", name)
		}
	}
}
