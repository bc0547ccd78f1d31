package status

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

func TestOpenMigrations(t *testing.T) {
	type object = svmv1.StorageVersionMigration
	at := func(minute int64) metav1.Time { return metav1.Unix(60*minute, 0) }
	for name, test := range map[string]struct {
		change func(later *object)
		want   string
	}{
		"a later success":       {func(*object) {}, ""},
		"an earlier success":    {func(o *object) { o.CreationTimestamp = at(0) }, "failed"},
		"a retry in one second": {func(o *object) { o.CreationTimestamp, o.Spec.RetryOf = at(1), "failed" }, ""},
		"a dry run":             {func(o *object) { o.Spec.DryRun = true }, "failed"},
		"some namespaces":       {func(o *object) { o.Spec.Namespaces = []string{"a"} }, "failed"},
		"another resource":      {func(o *object) { o.Spec.Resource.Resource = "pods" }, "failed"},
		"still running":         {func(o *object) { o.Status.Phase = svmv1.PhaseRunning }, "failed later"},
		"not picked up":         {func(o *object) { o.Status.Phase = "" }, "failed later"},
		"failed again":          {func(o *object) { o.Status.Phase = svmv1.PhaseFailed }, "failed later"},
	} {
		var failed, later object
		failed.Name, failed.CreationTimestamp, failed.Status.Phase = "failed", at(1), svmv1.PhaseFailed
		later.Name, later.CreationTimestamp, later.Status.Phase = "later", at(2), svmv1.PhaseSucceeded
		test.change(&later)
		var open []string
		for _, o := range openMigrations([]object{failed, later}) {
			open = append(open, o.Name)
		}
		if got := strings.Join(open, " "); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
