package migrator

import (
	"context"
	"errors"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// run is one call of Migrate: its steps, and what they carry from one attempt to the next.
type run struct {
	request   Request
	servers   serverChecks
	settler   settler
	watcher   *watcher
	rewriter  rewriter
	confirmer confirmer
	finisher  finisher
	resume    *resumePoint
	clock     clock.Clock
}

// startOver says why the work so far does not count.
type startOver string

func (s startOver) Error() string { return string(s) }

func (r *run) migrate(ctx context.Context) error {
	if err := r.request.Validate(); err != nil {
		return err
	}
	return poll.Until(ctx, r.clock, time.Second, func() (bool, error) {
		err := r.attempt(ctx)
		why, again := errors.AsType[startOver](err)
		if !again {
			return true, err
		}
		r.resume.discard(string(why))
		return false, nil
	})
}

// attempt is the whole sequence of a migration.
func (r *run) attempt(ctx context.Context) error {
	defer r.settler.unlockCounters()
	// Find the resource, wait until every write goes to the target version and key, and pass the gate.
	target, err := r.settler.settle(ctx)
	if err != nil {
		return err
	}
	// Take the watermark, list every object, write each, and retry those that failed. Pause if the API servers change.
	writing, stopWatching := r.watcher.watch(ctx, target)
	done, err := r.rewriter.rewrite(writing, target)
	if err := stopWatching(err); err != nil {
		return err
	}
	// Make sure that the target has not moved and that the work is still in etcd, and gather what proof there is.
	confirmed, err := r.confirmer.confirm(ctx, target, done)
	if err != nil {
		return err
	}
	// Record the verdict, and only then trim a CRD's storedVersions.
	return r.finisher.finish(ctx, target, done, confirmed)
}

// newRun hands each step what it needs. inFlight outlives a pause, so that the writes in flight can finish.
func (m *Migrator) newRun(inFlight context.Context, request Request, status *reporter, flow *pacing.Flow) *run {
	clock := m.options.Clock
	client := m.clients.Direct
	probed := probeResults{}
	resume := &resumePoint{
		saved:     status.resume(request.Checkpoint),
		notBefore: request.AskedAt,
		request:   request,
		clock:     clock,
		status:    status,
	}
	resolver := resolver{
		request: request,
		catalog: m.clients.Catalog,
		client:  client,
		grace:   m.options.MonitorGracePeriod,
		clock:   clock,
		status:  status,
	}
	newWriter := writers{migrator: m, request: request, flow: flow, resolver: resolver, resume: resume, status: status}.forTarget
	servers := serverChecks{
		gatherer: m.gatherer,
		request:  request,
		status:   status,
		probe:    probe{namespaces: request.Namespaces, client: client, newWriter: newWriter, results: probed},
	}
	auditor := &auditor{namespaces: request.Namespaces, monitors: m.monitors, client: client, status: status}
	quota := &quotaGate{request: request, guard: m.guard, client: client, gatherer: m.gatherer, clock: clock, status: status}
	watcher := &watcher{servers: servers, clock: clock}
	reserve := func(ctx context.Context, w *writer.Writer, object gcmonitor.Object) (written func(), err error) {
		if err := watcher.hold(ctx); err != nil {
			return nil, err
		}
		return quota.reserve(ctx, w, object)
	}
	return &run{
		request: request,
		resume:  resume,
		clock:   clock,
		servers: servers,
		watcher: watcher,
		settler: settler{
			request:        request,
			period:         m.options.SettlePeriod,
			resolve:        resolver.resolve,
			observe:        servers.observe,
			countersShared: servers.countersShared,
			admit:          servers.admit,
			queue:          m.queue,
			resume:         resume,
			clock:          clock,
			status:         status,
		},
		rewriter: rewriter{
			options:       m.options,
			inFlight:      inFlight,
			namespaces:    request.Namespaces,
			monitors:      m.monitors,
			client:        client,
			newWriter:     newWriter,
			restored:      auditor.restored,
			currentInEtcd: servers.currentInEtcd,
			reserve:       reserve,
			probed:        probed,
			queue:         m.queue,
			resume:        resume,
			status:        status,
		},
		confirmer: confirmer{
			request:    request,
			find:       resolver.find,
			judge:      servers.confirm,
			audit:      auditor.audit,
			awaitBatch: m.queue.awaitBatch,
			status:     status,
		},
		finisher: finisher{request: request, client: client, stillHolds: auditor.stillHolds, status: status},
	}
}
