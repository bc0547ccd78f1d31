package migrator

import (
	"context"
	"fmt"
	"time"

	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// settler waits until it is safe to write.
type settler struct {
	request        Request
	period         time.Duration
	resolve        func(context.Context) (target, error)
	observe        func(ctx context.Context, t target, notBefore time.Time) (assurance.Observation, error)
	countersShared func(ctx context.Context, t target, notBefore time.Time) (bool, error)
	admit          func(context.Context, target) error
	queue          *queue
	resume         *resumePoint
	clock          clock.Clock
	status         *reporter
	holdsCounters  bool
}

// settle returns once every write goes to the target version and key. Usually nothing waits.
func (s *settler) settle(ctx context.Context) (target, error) {
	s.status.set(ReasonResolving, "looking up the resource and the API servers")
	var found target
	var form string
	knownSince := s.clock.Now()
	notBefore := s.resume.notBefore
	err := poll.UntilPaced(ctx, s.clock, func() (again time.Duration, ready bool, err error) {
		found, err = s.resolve(ctx)
		if err != nil {
			return 0, false, err
		}
		if found.form() != form {
			form = found.form()
			knownSince = s.clock.Now()
		}
		if wait := s.unsettledFor(found, knownSince); wait > 0 {
			s.status.set(ReasonSettling, fmt.Sprintf("waiting until the CRD's spec is %s old, so that every write is stored as %s",
				s.period, found.crd.Storage().Name))
			return wait, false, nil
		}
		found.servers, err = s.checkServers(ctx, found, notBefore)
		if err != nil {
			return 0, false, err
		}
		ready, err = s.serversReady(ctx, found)
		notBefore = s.clock.Now()
		return pollInterval, ready, err
	})
	return found, err
}

// unsettledFor returns how much longer a write could still be stored in a CRD's previous storage version.
func (s *settler) unsettledFor(t target, knownSince time.Time) time.Duration {
	if t.crd == nil || s.request.DryRun {
		return 0
	}
	return t.crd.Unsettled(s.period, s.clock.Since(knownSince))
}

// serversReady returns false, with the cause in the status, while waiting may help.
func (s *settler) serversReady(ctx context.Context, t target) (bool, error) {
	if err := (verdict.Gate{}).Pass("write", t.servers.LastingObstacles()...); err != nil {
		return false, refuse(ReasonAssuranceTooLow, err)
	}
	disagreement := t.servers.Disagreement()
	switch {
	case disagreement == "":
		return true, s.admit(ctx, t)
	case s.request.DryRun && t.servers.WaitsForOneFile():
		s.status.warn("a real run would wait: " + disagreement)
		return true, nil
	}
	s.unlockCounters()
	if s.resume.saved != nil { // A write past the watermark may be in the old form.
		s.resume.discard(disagreement)
	}
	s.status.set(ReasonServersDisagree, disagreement)
	return false, nil
}

func (s *settler) checkServers(ctx context.Context, t target, notBefore time.Time) (assurance.Observation, error) {
	s.queue.checking.Add(1)
	defer s.queue.checking.Add(-1)
	// Behind a backlog any reading is old by the first write, and the watcher and confirm notice what has changed since.
	if s.queue.backlogged() {
		notBefore = time.Time{}
	}
	if !s.request.DryRun {
		if err := s.lockSharedCounters(ctx, t, notBefore); err != nil {
			return assurance.Observation{}, err
		}
	}
	return s.observe(ctx, t, notBefore)
}

func (s *settler) lockSharedCounters(ctx context.Context, t target, notBefore time.Time) error {
	shared, err := s.countersShared(ctx, t, notBefore)
	if err == nil && shared {
		err = s.queue.lockCounters(ctx, s.status)
		s.holdsCounters = err == nil
	}
	return err
}

func (s *settler) unlockCounters() {
	if s.holdsCounters {
		s.holdsCounters = false
		s.queue.counters.Release(1)
	}
}
