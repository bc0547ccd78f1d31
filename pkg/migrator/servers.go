package migrator

import (
	"context"
	"time"

	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/census"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/internal/proof"
)

const checkingServers = "checking the API servers"

// errNoObjects is a probe's error when there is nothing to write.
var errNoObjects = proof.ErrNoObjects

// serverState is what the API servers write for a resource.
type serverState struct {
	disagreement string // Why they do not all write the target yet, or "".
	fingerprint  string // Stands for their storage version and keys in a checkpoint.
	objectBytes  int64  // The mean stored size, or 0 if unknown.
	observed     proof.Target
}

// isCurrent reports whether etcd holds an object in the target form at that resourceVersion.
type isCurrent func(key, resourceVersion string) bool

// apiServers answers what holds for every migration.
type apiServers struct{ prover *proof.Prover }

func newAPIServers(config *rest.Config, etcd EtcdConfig) (apiServers, error) {
	config = rest.CopyConfig(config)
	config.RateLimiter = pacing.ClientLimiter()
	prover, err := proof.New(config, census.EtcdConfig(etcd))
	return apiServers{prover}, err
}

func (s apiServers) close() error { return s.prover.Close() }

func (s apiServers) etcdBytes(ctx context.Context) (int64, error) { return s.prover.DatabaseBytes(ctx) }

// changedSince says why work begun under a fingerprint no longer counts, or returns "".
func (s apiServers) changedSince(fingerprint string, now serverState) string {
	return s.prover.Moved(fingerprint, now.observed)
}

// serverChecks asks the API servers and etcd about one migration, and waits out outages.
type serverChecks struct {
	servers apiServers
	request Request
	status  *reporter
	probe   probe // Copied for each use, so that each lists its own candidates.
}

// observe uses nothing that was read before notBefore.
func (c serverChecks) observe(ctx context.Context, t target, notBefore time.Time) (serverState, error) {
	var seen proof.Target
	err := c.status.retry(ctx, checkingServers, ReasonRequestFailed, func() (err error) {
		seen, err = c.servers.prover.Observe(ctx, c.subject(t), notBefore)
		return err
	})
	return serverState{disagreement: seen.Waiting, fingerprint: seen.Mark, objectBytes: seen.ObjectBytes, observed: seen}, err
}

// countersShared reports whether some server's encryption counters add all resources together.
func (c serverChecks) countersShared(ctx context.Context, notBefore time.Time) (shared bool, err error) {
	err = c.status.retry(ctx, checkingServers, ReasonRequestFailed, func() (err error) {
		shared, err = c.servers.prover.Pooled(ctx, notBefore)
		return err
	})
	return shared, err
}

// currentInEtcd returns nil if etcd cannot tell.
func (c serverChecks) currentInEtcd(ctx context.Context, t target) (current isCurrent, err error) {
	err = c.status.retry(ctx, "reading etcd", ReasonRequestFailed, func() (err error) {
		current, err = c.servers.prover.Current(ctx, c.subject(t), t.servers.observed)
		return err
	})
	return current, err
}

func (c serverChecks) confirm(ctx context.Context, t target, done passResult) (verdict, error) {
	var v proof.Verdict
	err := c.status.retry(ctx, checkingServers, ReasonRequestFailed, func() (err error) {
		v, err = c.servers.prover.Confirm(ctx, c.subject(t), done.fingerprint, done.endedAt)
		return err
	})
	return verdict{redo: v.Redo, stale: v.Stale, staleKeys: v.StaleObjects, assurance: Assurance(v.Assurance), basis: v.Reason, encrypted: v.Encrypted}, err
}

func (c serverChecks) subject(t target) proof.Subject {
	subject := proof.Subject{Resource: t.resource, Namespaces: c.request.Namespaces, Expect: proof.Expectation(c.request.Encryption)}
	if t.crd != nil {
		subject.StorageVersion = t.crd.Storage().Name
	}
	if !c.request.DryRun {
		c.probe.target = t
		subject.Touch = c.probe.write
	}
	return subject
}
