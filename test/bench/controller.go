package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	controllerName = "svm-controller"
	builtinName    = "built-in migrator"
	gentleName     = controllerName + ", Gentle"
)

// controller times a fresh controller from the first request to the last Succeeded.
func (b *bench) controller(pace svmv1.Pace, flags ...string) method {
	return func(ctx context.Context, w *workload) (sample, error) {
		process, _, err := b.startController(ctx, w, flags...)
		if err != nil {
			return sample{}, err
		}
		defer process.Kill()
		running, cancel := process.WhileRunning(ctx)
		defer cancel()
		before := cpuSeconds(process.PID())
		s, err := w.measure(running, func(ctx context.Context) error { return migrateAll(ctx, w, pace) })
		if err != nil {
			return sample{}, fmt.Errorf("%w\n%s", err, process.Tail())
		}
		s.controllerCPU = cpuSeconds(process.PID()) - before
		s.peakMiB, err = peakMiB(process.PID())
		return s, errors.Join(err, process.Stop(), w.cluster.SVM.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	}
}

// startController returns once the controller leads, which it shows by migrating a resource
// without objects. It returns that migration too. For a cold start, it goes by the log and returns none.
func (b *bench) startController(ctx context.Context, w *workload, flags ...string) (*harness.Process, *harness.Migration, error) {
	process, err := w.cluster.StartControllerAs(w.config, slices.Concat([]string{"--leader-elect=true"}, b.controllerFlags, flags)...)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := process.WhileRunning(ctx)
	defer cancel()
	if w.coldStart {
		return process, nil, harness.Poll(ctx, harness.Timeout, func(context.Context) error {
			if !strings.Contains(strings.ToLower(process.Logs()), "acquired lease") {
				return errors.New("the controller does not lead")
			}
			return nil
		})
	}
	first, err := w.cluster.Migrate(ctx, harness.SpecFor(corev1.SchemeGroupVersion.WithResource("podtemplates")))
	if err != nil {
		return nil, nil, fmt.Errorf("%w\n%s", err, process.Tail())
	}
	return process, first, nil
}

// migrateAll follows all its requests on one watch, to add as little load as it can.
func migrateAll(ctx context.Context, w *workload, pace svmv1.Pace) error {
	changes, err := w.cluster.SVM.Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	defer changes.Stop()
	pending := map[string]bool{}
	for _, resource := range w.resources {
		spec := harness.SpecFor(resource)
		spec.Pace = pace
		if w.keyName != "" {
			spec.Encryption = &svmv1.Encryption{KeyName: w.keyName}
			spec.MinAssurance = svmv1.AssuranceVerified
		}
		name, err := w.cluster.Submit(ctx, spec)
		if err != nil {
			return err
		}
		pending[name] = true
	}
	for event := range changes.ResultChan() {
		if m, ok := event.Object.(*harness.Migration); ok && m.Status.Phase.Finished() {
			if m.Status.Phase != svmv1.PhaseSucceeded {
				break
			}
			if delete(pending, m.Name); len(pending) == 0 {
				return harness.CheckStatus(m.Status)
			}
		}
	}
	// A migration failed or the watch ended. This way is slower, but tells which.
	for name := range pending {
		if _, err := w.cluster.WaitPhase(ctx, name, svmv1.PhaseSucceeded); err != nil {
			return err
		}
	}
	return nil
}
