package migrator

import (
	"context"
	"errors"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const checkingServers = "checking the API servers"

// serverChecks gathers one migration's evidence from the API servers and etcd, and waits out outages.
type serverChecks struct {
	gatherer *evidence.Gatherer
	request  Request
	status   *reporter
	probe    probe // Copied for each use, so that each lists its own candidates.
}

// observe uses nothing that was read before notBefore.
func (c serverChecks) observe(ctx context.Context, t target, notBefore time.Time) (seen assurance.Observation, err error) {
	err = c.status.retry(ctx, checkingServers, ReasonRequestFailed, func() (err error) {
		seen, err = c.gatherer.Before(ctx, c.subject(t), c.write(t), notBefore, len(t.servers.State.Servers))
		return c.stopIfUnreadable(err)
	})
	return seen, err
}

// observeAgain is for the middle of a pass, whose results the probe must not touch.
func (c serverChecks) observeAgain(ctx context.Context, t target) (assurance.Observation, error) {
	c.probe.results = probeResults{}
	return c.observe(ctx, t, c.status.clock.Now())
}

// admit is the gate before the first write. It needs t.servers.
func (c serverChecks) admit(ctx context.Context, t target) error {
	var lists verdict.Finding
	var notBefore time.Time
	err := c.status.retry(ctx, checkingServers, ReasonRequestFailed, func() (err error) {
		lists, err = c.gatherer.Lists(ctx, c.subject(t), notBefore)
		notBefore = c.status.clock.Now() // The connections of a shared scrape may have closed.
		return err
	})
	if err != nil {
		return err
	}
	refusal := assurance.Gate(assurance.Level(c.request.MinAssurance)).Pass("write", t.servers.BeforeWriting(lists)...)
	if refusal != nil && c.request.DryRun {
		c.status.warn("a real run would fail, " + refusal.Error())
		return nil
	}
	return refuse(ReasonAssuranceTooLow, refusal)
}

// stopIfUnreadable ends the migration, and counts the probes' writes if no pass has.
func (c serverChecks) stopIfUnreadable(err error) error {
	unreadable, ok := errors.AsType[*evidence.UnreadableError](err)
	if !ok {
		return err
	}
	c.status.update(func(s *Status) {
		if s.Counts.Total == 0 {
			s.Counts.Rewritten = int64(len(c.probe.results))
			s.Counts.Total = s.Counts.Rewritten
		}
	})
	return failf(ReasonKeysDiffer, "%s", unreadable)
}

// countersShared reports whether the migration relies on counters that add all resources together.
func (c serverChecks) countersShared(ctx context.Context, t target, notBefore time.Time) (shared bool, err error) {
	err = c.status.retry(ctx, checkingServers, ReasonRequestFailed, func() error {
		scrape, err := c.gatherer.Scrape(ctx, notBefore)
		shared = err == nil && scrape.Encryption().SharedCounters && c.gatherer.Probes(c.subject(t), scrape.State)
		return err
	})
	return shared, err
}

// currentInEtcd returns the objects that need no write, as far as etcd can tell.
func (c serverChecks) currentInEtcd(ctx context.Context, t target, areCurrent evidence.AreCurrent) (current evidence.CurrentSet, err error) {
	err = c.status.retry(ctx, "reading etcd", ReasonRequestFailed, func() (err error) {
		current, err = c.gatherer.Current(ctx, t.servers, areCurrent)
		return err
	})
	return current, err
}

// confirm uses nothing that was read before notBefore, which is after the last write.
func (c serverChecks) confirm(ctx context.Context, t target, done passResult, notBefore time.Time) (assurance.Conclusion, error) {
	before, err := assurance.ParseFingerprint(done.fingerprint)
	if err != nil {
		return assurance.Conclusion{}, startOver(err.Error())
	}
	work := evidence.Work{Began: before, Resumed: t.servers.State, EndedAt: notBefore}
	var gathered assurance.Migration
	err = c.status.retry(ctx, checkingServers, ReasonRequestFailed, func() (err error) {
		gathered, err = c.gatherer.After(ctx, c.subject(t), c.write(t), work)
		return c.stopIfUnreadable(err)
	})
	if err != nil {
		return assurance.Conclusion{}, err
	}
	return gathered.Conclude(), nil
}

// keyUsage writes only once the resource is known to need a key.
func (c serverChecks) keyUsage(ctx context.Context, t target) (usage assurance.KeyUsage, err error) {
	err = c.status.retry(ctx, checkingServers, ReasonRequestFailed, func() (err error) {
		usage, err = c.gatherer.NeedsNoKey(ctx, c.subject(t))
		if err != nil || usage.NeedsNoKey {
			return err
		}
		usage, err = c.gatherer.KeyUsage(ctx, c.subject(t), c.write(t))
		return c.stopIfUnreadable(err)
	})
	usage.Rewritten = len(c.probe.results)
	return usage, err
}

func (c serverChecks) subject(t target) assurance.Subject {
	subject := assurance.Subject{
		Resource:            t.resource,
		Aggregated:          aggregated(t.resource, t.crd),
		Namespaces:          c.request.Namespaces,
		Expect:              c.request.Encryption.expectation(),
		AllowConfigMismatch: c.request.Encryption.AllowConfigMismatch,
		MustCount:           c.request.mustCount || c.request.MinAssurance == Verified,
		AllowAssumed:        c.request.MinAssurance == Assumed,
	}
	if t.crd != nil {
		subject.StorageVersion = t.crd.Storage().Name
	}
	return subject
}

func (c serverChecks) write(t target) evidence.Write {
	if c.request.DryRun {
		return nil
	}
	c.probe.target = t
	return c.probe.write
}
