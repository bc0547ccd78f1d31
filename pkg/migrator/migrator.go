// Package migrator writes every object of a Kubernetes resource again, so that
// etcd holds it in the current storage version and under the current key. It
// never creates or deletes an object, and reports success only when none was missed.
package migrator

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/engine/admission"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	"github.com/svm-controller/svm-controller/internal/engine/quota"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// Migrator runs migrations, any number at once, under one budget of requests.
type Migrator struct {
	options  Options
	clients  *cluster.Clients
	client   *metaclient.Client
	catalog  *catalog.Catalog
	monitors *gcmonitor.Monitors
	mutators *admission.Mutators
	gatherer *evidence.Gatherer
	pacer    *pacing.Pacer
	queue    *queue
	guard    *quota.Guard
}

// New returns a Migrator for the cluster at config. The limits in options replace config's own.
func New(config *rest.Config, options Options) (*Migrator, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	options = options.withHooks()
	m := &Migrator{
		options: options,
		pacer:   pacing.New(options.QPS, options.Burst, options.MaxInFlight, options.Clock),
		queue:   &queue{size: options.MaxConcurrent, slots: semaphore.NewWeighted(int64(options.MaxConcurrent)), counters: semaphore.NewWeighted(1), clock: options.Clock},
	}
	readQuota := func(context.Context) int64 { return 0 }
	if options.Etcd != nil {
		readQuota = options.Etcd.QuotaBytes
	}
	m.guard = quota.NewGuard(options.EtcdQuotaBytes, readQuota, options.Clock)
	var err error
	if m.client, err = metaclient.New(config); err != nil {
		return nil, err
	}
	m.mutators = admission.NewMutators(m.client, options.Clock)
	if m.catalog, err = catalog.New(config); err != nil {
		return nil, err
	}
	m.monitors, err = gcmonitor.New(config, gcmonitor.Options{
		GracePeriod: options.MonitorGracePeriod, SyncTimeout: options.MonitorSyncTimeout, Clock: options.Clock,
	})
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.RateLimiter = pacing.ClientLimiter()
	m.clients, err = cluster.NewClients(config, options.Clock)
	if err != nil {
		return nil, err
	}
	m.gatherer = evidence.New(m.clients, options.Etcd)
	return m, nil
}

// Close releases the Migrator's connections. No migration may be running.
func (m *Migrator) Close() error {
	m.clients.Close()
	return nil
}

// Migrate runs one migration to its end. The error is nil for a success, an
// *Error for a failure, ErrPaused, or the context's. The Status is valid in every case.
func (m *Migrator) Migrate(ctx context.Context, request Request) (Status, error) {
	request = request.withDefaults(m.options)
	pausable, pause := context.WithCancelCause(ctx)
	stop := background(ctx, func(ctx context.Context) {
		select {
		case <-request.Pause:
			pause(ErrPaused)
		case <-ctx.Done():
			pause(context.Cause(ctx))
		}
	})
	status := &reporter{publish: request.Progress, clock: m.options.Clock, retryTimeout: m.options.RetryTimeout}
	flow := m.pacer.NewFlow(request.Pace.pacing(), request.MaxQPS, m.options.Observer.Throttled)
	err := m.newRun(ctx, request, status, flow).migrate(pacing.WithFlow(pausable, flow))
	// What fails while the run is being stopped may have failed for that reason.
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	} else if err != nil && pausable.Err() != nil {
		err = ErrPaused
	}
	stop()
	return status.end(errors.AsType[*Error](err)), err
}

// background runs work until stop is called, which waits for it.
func background(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() { cancel(); running.Wait() }
}
