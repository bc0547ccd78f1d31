package harness_test

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

func TestWaitRejectsAFalseSuccess(t *testing.T) {
	h := shared.For(t)
	h.Install()
	name := h.Submit(harness.SpecFor(harness.Secrets))
	migration := h.WaitFor(name, func(*harness.Migration) bool { return true })
	migration.Status.Phase = svmv1.PhaseSucceeded
	migration.Status.Counts = svmv1.Counts{Total: 3, Rewritten: 1, Failed: 1}
	_, err := h.SVM.UpdateStatus(t.Context(), migration, metav1.UpdateOptions{})
	h.Must(err)

	_, err = h.Cluster.WaitPhase(t.Context(), name, svmv1.PhaseSucceeded)
	for _, rule := range []string{"Succeeded condition", "add up", "no failures"} {
		if err == nil || !strings.Contains(err.Error(), rule) {
			t.Errorf("got %v, want a complaint about %q", err, rule)
		}
	}
}
