package migrator

import (
	"context"
	"errors"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/pacing"
)

// run is one call of Migrate: its steps, and what they carry from one attempt to the next.
type run struct {
	request   Request
	servers   serverChecks
	settler   settler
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
	if err := r.request.validate(); err != nil {
		return err
	}
	for {
		err := r.attempt(ctx)
		why, again := errors.AsType[startOver](err)
		if !again {
			return err
		}
		r.resume.discard(string(why))
		if err := pacing.Sleep(ctx, r.clock, time.Second); err != nil {
			return err
		}
	}
}

// attempt is the whole sequence of a migration.
func (r *run) attempt(ctx context.Context) error {
	defer r.settler.unlockCounters()
	// Find the resource, and wait until every write goes to the target version and key.
	target, err := r.settler.settle(ctx)
	if err != nil {
		return err
	}
	// Take the watermark, list every object, write each, and retry those that failed.
	done, err := r.rewriter.rewrite(ctx, target)
	if err != nil {
		return err
	}
	// Make sure that the target has not moved and that the work is still in etcd, and gather what proof there is.
	if err := r.confirmer.confirm(ctx, target, done); err != nil {
		return err
	}
	// Record the verdict, and only then trim a CRD's storedVersions.
	return r.finisher.finish(ctx, target, done)
}

// newRun hands each step what it needs. inFlight outlives a pause, so that the writes in flight can finish.
func (m *Migrator) newRun(inFlight context.Context, request Request, status *reporter, flow *pacing.Flow) *run {
	clock, probed := m.options.Clock, probeResults{}
	resume := &resumePoint{status.resume(request.Checkpoint), request.AskedAt, request, clock, status}
	resolver := resolver{request, m.catalog, m.client, m.options.MonitorGracePeriod, clock, status}
	newWriter := writers{migrator: m, request: request, flow: flow, resolver: resolver, resume: resume, status: status}.forTarget
	servers := serverChecks{m.gatherer, request, status, probe{namespaces: request.Namespaces, client: m.client, newWriter: newWriter, results: probed}}
	auditor := &auditor{namespaces: request.Namespaces, monitors: m.monitors, client: m.client, status: status}
	gate := &quotaGate{request.Namespaces, m.guard, m.client, m.gatherer.DatabaseBytes, m.gatherer.CompactionInterval, clock, status}
	return &run{
		request: request, resume: resume, clock: clock, servers: servers,
		settler: settler{
			request: request, period: m.options.SettlePeriod, resolve: resolver.resolve, schemasOf: resolver.schemasOf, observe: servers.observe, countersShared: servers.countersShared,
			queue: m.queue, resume: resume, clock: clock, status: status,
		},
		rewriter:  rewriter{m.options, inFlight, request.Namespaces, m.monitors, m.client, newWriter, auditor.restored, servers.currentInEtcd, gate.reserve, probed, m.queue, resume, status},
		confirmer: confirmer{request: request, find: resolver.find, judge: servers.confirm, audit: auditor.audit, awaitBatch: m.queue.awaitBatch, status: status},
		finisher:  finisher{request, m.client, auditor.stillHolds, status},
	}
}
