// Package migrator writes every object of a Kubernetes resource again, so that
// etcd holds it in the current storage version and under the current key. It
// never creates or deletes an object, and reports success only when none was missed.
package migrator

import (
	"context"
	"errors"

	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	"github.com/svm-controller/svm-controller/internal/engine/quota"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// Migrator runs migrations, any number at once, under one budget of requests.
type Migrator struct {
	options  Options
	clients  *cluster.Clients
	monitors *gcmonitor.Monitors
	mutators *writer.Mutators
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
	// Only client-go's clients ask this limiter. Discovery and lists are free, and the writer charges its own requests.
	config = rest.CopyConfig(config)
	config.RateLimiter = pacing.ClientLimiter()
	clients, err := cluster.NewClients(config, options.Clock)
	if err != nil {
		return nil, err
	}
	readQuota := func(context.Context) int64 { return 0 }
	if options.Etcd != nil {
		readQuota = options.Etcd.QuotaBytes
	}
	return &Migrator{
		options: options,
		clients: clients,
		monitors: gcmonitor.NewForClients(clients.Direct, clients.Catalog, gcmonitor.Options{
			GracePeriod: options.MonitorGracePeriod,
			SyncTimeout: options.MonitorSyncTimeout,
			Clock:       options.Clock,
		}),
		mutators: writer.NewMutators(clients.Direct, options.Clock),
		gatherer: evidence.New(clients, options.Etcd),
		pacer:    pacing.New(options.QPS, options.Burst, options.MaxInFlight, options.Clock),
		queue:    newQueue(options.MaxConcurrent, options.Clock),
		guard:    quota.NewGuard(options.EtcdQuotaBytes, readQuota, options.Clock),
	}, nil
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
