package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

const finishedPrefix = "finished-"

// idle counts the requests that name a finished migration, from the controller's start on, and
// those to the migration API while it has nothing to do.
func (b *bench) idle(ctx context.Context) (result, error) {
	n := b.scaled(1_000)
	w, err := b.newWorkload(ctx, harness.Options{})
	if err != nil {
		return result{}, err
	}
	if err := b.seedFinished(ctx, w, n); err != nil {
		return result{}, err
	}
	var atRest atomic.Bool
	var requests atomic.Int64
	proxy, err := w.cluster.StartProxy(func(r *http.Request) harness.Fault {
		polls := atRest.Load() && strings.Contains(r.URL.Path, harness.Migrations.Resource) && !r.URL.Query().Has("watch")
		if polls || strings.Contains(r.URL.Path, finishedPrefix) {
			requests.Add(1)
		}
		return nil
	})
	if err != nil {
		return result{}, err
	}
	w.config = harness.Via(proxy.URL, w.config)
	process, _, err := b.startController(ctx, w)
	if err != nil {
		return result{}, err
	}
	atRest.Store(true)
	if err := pause(ctx, b.idlePeriod()); err != nil {
		return result{}, err
	}
	return result{Title: count(n) + " finished migrations", Rows: []row{
		atMost(fmt.Sprintf("requests on their account in %.0f s", b.idlePeriod().Seconds()), float64(requests.Load()), 0, "%.0f"),
	}}, process.Stop()
}

// seedFinished copies one real migration, with its status.
func (b *bench) seedFinished(ctx context.Context, w *workload, n int) error {
	process, original, err := b.startController(ctx, w)
	if err != nil {
		return err
	}
	if err := process.Stop(); err != nil {
		return err
	}
	return harness.Parallel(ctx, n, seedInFlight, func(ctx context.Context, i int) error {
		migration := &harness.Migration{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(finishedPrefix, i)}, Spec: original.Spec}
		migration, err := w.cluster.SVM.Create(ctx, migration, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		migration.Status = original.Status
		_, err = w.cluster.SVM.UpdateStatus(ctx, migration, metav1.UpdateOptions{})
		return err
	})
}
