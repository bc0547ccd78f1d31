package migrator

import (
	"context"
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/proof"
)

const checkingServers = "checking the API servers"

// settle returns once every write goes to the target version and key. Usually nothing waits.
func (r *run) settle(ctx context.Context) (target, error) {
	clock := r.options.Clock
	r.status.set(ReasonResolving, "looking up the resource and the API servers")
	form, knownSince, notBefore := "", clock.Now(), r.request.AskedAt
	for {
		found, err := r.resolve(ctx)
		if err != nil {
			return target{}, err
		}
		if found.form() != form {
			form, knownSince = found.form(), clock.Now()
		}
		wait := r.unsettled(found, clock.Since(knownSince))
		if wait == 0 {
			if found.servers, err = r.observe(ctx, found, notBefore); err != nil || found.servers.Waiting == "" {
				return found, err
			}
			r.yieldCounters()
			if r.resume != nil { // A write past the watermark may be in the old form.
				r.forget(found.servers.Waiting)
			}
			r.status.set(ReasonServersDisagree, found.servers.Waiting)
			wait, notBefore = pollInterval, clock.Now()
		}
		if err := pacing.Sleep(ctx, clock, wait); err != nil {
			return target{}, err
		}
	}
}

// unsettled returns how long a write may still be stored by an earlier spec of the CRD.
func (r *run) unsettled(t target, knownFor time.Duration) time.Duration {
	if t.crd == nil || r.request.DryRun {
		return 0
	}
	wait := t.crd.Unsettled(r.options.SettlePeriod, knownFor)
	if wait > 0 {
		r.status.set(ReasonSettling, fmt.Sprintf("waiting until the CRD's spec is %s old, so that every write is stored as %s",
			r.options.SettlePeriod, t.crd.Storage().Name))
	}
	return wait
}

func (r *run) observe(ctx context.Context, t target, notBefore time.Time) (servers proof.Target, err error) {
	// Behind a backlog any survey is old by the first write, and confirm notices what has changed since.
	if r.backlogged() {
		notBefore = time.Time{}
	}
	if err := r.takeCounters(ctx, notBefore); err != nil {
		return proof.Target{}, err
	}
	err = r.persist(ctx, checkingServers, ReasonRequestFailed, func() (err error) {
		servers, err = r.prover.Observe(ctx, r.subject(t), notBefore)
		return err
	})
	return servers, err
}

func (r *run) subject(t target) proof.Subject {
	subject := proof.Subject{Resource: t.resource, Namespaces: r.request.Namespaces, Expect: proof.Expectation(r.request.Encryption)}
	if t.crd != nil {
		subject.StorageVersion = t.crd.Storage().Name
	}
	if !r.request.DryRun {
		subject.Touch = (&probe{run: r, target: t}).touch
	}
	return subject
}
