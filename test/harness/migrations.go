package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Migration is short for the API's one type.
type Migration = svmv1.StorageVersionMigration

// SlowObjects is a number of objects that, at a maxQPS of 1, holds a migration in the phase Running for
// longer than Timeout. A test that acts on a running migration lifts the limit when it is done.
const SlowObjects = 200

// SpecFor returns a spec that migrates a resource, in these namespaces or else in all.
func SpecFor(resource schema.GroupVersionResource, namespaces ...string) svmv1.StorageVersionMigrationSpec {
	return svmv1.StorageVersionMigrationSpec{
		Resource:   svmv1.Resource{Group: resource.Group, Resource: resource.Resource},
		Namespaces: namespaces,
	}
}

// Submit creates a migration and returns the name that it was given.
func (c *Cluster) Submit(ctx context.Context, spec svmv1.StorageVersionMigrationSpec) (string, error) {
	name := UniqueName("migration")
	_, err := c.SVM.Create(ctx, &Migration{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
	return name, err
}

// WaitFor watches a migration until done accepts it. It fails at once on a status that contradicts
// itself, or if the migration finishes or is deleted first. Only ctx bounds it.
func (c *Cluster) WaitFor(ctx context.Context, name string, done func(*Migration) bool) (*Migration, error) {
	byName := fields.OneTermEqualSelector("metadata.name", name).String()
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = byName
			return c.SVM.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = byName
			return c.SVM.Watch(ctx, options)
		},
	}
	last := &Migration{}
	quiet := klog.NewContext(ctx, klog.Logger{})
	_, err := watchtools.UntilWithSync(quiet, source, &Migration{}, nil, func(event watch.Event) (bool, error) {
		migration, ok := event.Object.(*Migration)
		if !ok || event.Type == watch.Deleted {
			return false, errors.New("it was deleted")
		}
		last = migration
		if err := CheckStatus(last.Status); err != nil {
			return false, err
		}
		if done(last) {
			return true, nil
		}
		if last.Status.Phase.Finished() {
			return false, fmt.Errorf("it ended as %s", last.Status.Phase)
		}
		return false, nil
	})
	if err != nil {
		status, _ := yaml.Marshal(last.Status) // Plain structs always marshal.
		return last, fmt.Errorf("waiting for migration %s: %w; its status:\n%s", name, err, status)
	}
	return last, nil
}

// WaitPhase is WaitFor any of these phases.
func (c *Cluster) WaitPhase(ctx context.Context, name string, phases ...svmv1.Phase) (*Migration, error) {
	return c.WaitFor(ctx, name, func(m *Migration) bool { return slices.Contains(phases, m.Status.Phase) })
}

// Migrate submits a migration to a running controller and waits until it has succeeded.
func (c *Cluster) Migrate(ctx context.Context, spec svmv1.StorageVersionMigrationSpec) (*Migration, error) {
	name, err := c.Submit(ctx, spec)
	if err != nil {
		return nil, err
	}
	return c.WaitPhase(ctx, name, svmv1.PhaseSucceeded)
}

// Done returns the number of objects that have an outcome.
func Done(counts svmv1.Counts) int64 {
	return counts.Rewritten + counts.Current + counts.Superseded + counts.Deleted + counts.Failed
}

// CheckStatus returns every way in which a status contradicts itself.
func CheckStatus(status svmv1.StorageVersionMigrationStatus) error {
	var problems []error
	require := func(holds bool, rule string) {
		if !holds {
			problems = append(problems, fmt.Errorf("the status breaks the rule that %s", rule))
		}
	}
	is := func(condition string) bool { return meta.IsStatusConditionTrue(status.Conditions, condition) }
	phase, counts := status.Phase, status.Counts
	succeeded, failed := phase == svmv1.PhaseSucceeded, phase == svmv1.PhaseFailed
	done := Done(counts)

	require(is(svmv1.ConditionSucceeded) == succeeded, "the Succeeded condition follows the phase")
	require(is(svmv1.ConditionReady) == succeeded, "the Ready condition follows the phase")
	require(is(svmv1.ConditionFailed) == failed, "the Failed condition follows the phase")
	require(is(svmv1.ConditionStalled) == failed, "the Stalled condition follows the phase")
	require(is(svmv1.ConditionRunning) == (phase == svmv1.PhaseRunning), "the Running condition follows the phase")
	require(!is(svmv1.ConditionReconciling) || !phase.Finished(), "a finished migration is not Reconciling")
	require((status.CompletionTime != nil) == phase.Finished(), "exactly the finished have a completionTime")
	require(min(counts.Rewritten, counts.Current, counts.Superseded, counts.Deleted, counts.Failed, counts.Mutated) >= 0, "no count is negative")
	require(done <= counts.Total, "the outcomes do not exceed the total")

	// Other failures, such as a deadline, leave objects unvisited.
	ending := meta.FindStatusCondition(status.Conditions, svmv1.ConditionFailed)
	if succeeded || failed && ending != nil && ending.Reason == svmv1.ReasonObjectsFailed {
		require(done == counts.Total, "the outcomes add up to the total at the end")
	}
	if succeeded {
		require(counts.Failed == 0 && len(status.Failures) == 0, "a success has no failures")
	}
	return errors.Join(problems...)
}
