package metrics

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func TestOnlyNewCountsAreProgress(t *testing.T) {
	const name = "svm_migration_last_progress_timestamp_seconds"
	clock := clocktesting.NewFakePassiveClock(time.Unix(0, 0))
	collector := NewMigrations(clock)
	for i, step := range []struct {
		phase     svmv1.Phase
		reason    string
		rewritten int64
		want      string // empty for no series
	}{
		{svmv1.PhasePending, svmv1.ReasonQueued, 0, ""},
		{svmv1.PhaseRunning, svmv1.ReasonListing, 0, "2"},
		{svmv1.PhaseRunning, svmv1.ReasonRewriting, 5, "3"},
		{svmv1.PhaseRunning, svmv1.ReasonOutage, 5, "3"},
		{svmv1.PhaseSuspended, svmv1.ReasonSuspended, 5, ""},
		{svmv1.PhaseRunning, svmv1.ReasonRewriting, 5, "6"},
		{svmv1.PhaseSucceeded, svmv1.ReasonMigrated, 9, ""},
	} {
		clock.SetTime(time.Unix(int64(i+1), 0))
		collector.OnUpdate(nil, &svmv1.StorageVersionMigration{
			Spec: svmv1.StorageVersionMigrationSpec{Resource: svmv1.Resource{Resource: "secrets"}},
			Status: svmv1.StorageVersionMigrationStatus{
				Phase: step.phase, Counts: svmv1.Counts{Total: 9, Rewritten: step.rewritten},
				Conditions: []metav1.Condition{{Type: svmv1.ConditionReady, Reason: step.reason}},
			},
		})
		want := ""
		if step.want != "" {
			want = "# HELP " + name + " When the active migration started or last changed its counts. " +
				"Absent while all are queued, suspended or finished. A new leader starts it again.\n# TYPE " + name + " gauge\n" +
				name + `{group="",resource="secrets"} ` + step.want + "\n"
		}
		if err := testutil.CollectAndCompare(collector, strings.NewReader(want), name); err != nil {
			t.Errorf("at %d s: %v", i+1, err)
		}
	}
}
