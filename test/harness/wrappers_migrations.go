package harness

import (
	"context"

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

func (h *T) bounded() context.Context {
	ctx, cancel := context.WithTimeout(h.tb.Context(), Timeout)
	h.tb.Cleanup(cancel)
	return ctx
}
