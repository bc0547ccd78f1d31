package harness

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Submit wraps [Cluster.Submit].
func (h *T) Submit(spec svmv1.StorageVersionMigrationSpec) string {
	h.tb.Helper()
	return must(h.Cluster.Submit(h.tb.Context(), spec))(h)
}

// WaitFor wraps [Cluster.WaitFor], for at most Timeout.
func (h *T) WaitFor(name string, done func(*Migration) bool) *Migration {
	h.tb.Helper()
	return must(h.Cluster.WaitFor(h.bounded(), name, done))(h)
}

// WaitPhase wraps [Cluster.WaitPhase], for at most Timeout.
func (h *T) WaitPhase(name string, phases ...svmv1.Phase) *Migration {
	h.tb.Helper()
	return must(h.Cluster.WaitPhase(h.bounded(), name, phases...))(h)
}

// Migrate wraps [Cluster.Migrate], for at most Timeout.
func (h *T) Migrate(spec svmv1.StorageVersionMigrationSpec) *Migration {
	h.tb.Helper()
	return must(h.Cluster.Migrate(h.bounded(), spec))(h)
}

// EventuallyDuring is Eventually for something that a migration brings about. It fails at once if the migration ends without it.
func (h *T) EventuallyDuring(name string, check func(context.Context) error) {
	h.tb.Helper()
	h.Eventually(func(ctx context.Context) error {
		migration, getErr := h.SVM.Get(ctx, name, metav1.GetOptions{})
		err := check(ctx)
		if err != nil && getErr == nil && migration.Status.Phase.Finished() {
			return Permanent(fmt.Errorf("%w, and migration %s has ended: %+v", err, name, migration.Status))
		}
		return err
	})
}

// SetMaxQPS changes a migration's rate limit. 0 lifts it.
func (h *T) SetMaxQPS(name string, maxQPS int) {
	h.tb.Helper()
	must(h.SVM.Patch(h.tb.Context(), name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"maxQPS":%d}}`, maxQPS), metav1.PatchOptions{}))(h)
}

func (h *T) bounded() context.Context {
	ctx, cancel := context.WithTimeout(h.tb.Context(), Timeout)
	h.tb.Cleanup(cancel)
	return ctx
}
