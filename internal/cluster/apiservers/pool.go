// Package apiservers finds a cluster's live API servers, holds a connection to
// each, and reads what their metrics say about encryption and storage.
package apiservers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

const (
	// searchWidth connections are opened together, so that a round-robin balancer spreads them.
	searchWidth = 2
	// pinningScrapes over one connection must all reach one server.
	pinningScrapes = 4
	// A search is repeated this often at most, unless a server comes or goes.
	minSearchInterval = 10 * time.Second
	// While several callers wait, a scrape is followed by a pause of pauseFactor times its length, so that more share the next.
	pauseFactor = 2
	maxPause    = time.Second
	// restartPeriod is how long a server that was lost is expected back.
	restartPeriod = time.Minute
	// pinningStatuses requests for /statusz, where a server has it, must all reach one server too.
	pinningStatuses = 16
)

// Pool scrapes the API servers behind one address. It is safe for concurrent use.
type Pool struct {
	config *rest.Config
	clock  clock.Clock

	callers   atomic.Int32
	spreading *spreading
	proven    *proven

	// lock guards the fields below. It is a channel so that a caller can give up waiting.
	lock       chan struct{}
	servers    []endpoint
	leases     []string
	renewals   renewals
	leaseless  bool // The wait for a first Lease was in vain.
	last       *Scrape
	lastErr    error
	lastBegan  time.Time
	pauseUntil time.Time
	lastSearch time.Time
	nextSearch time.Time
	// scrapeCost is how long the known servers took to answer the last scrape.
	scrapeCost time.Duration
	// lastPulse is when the servers were last seen to be the processes of the last scrape.
	lastPulse time.Time
	// directFailure says why the last search could not reach the servers at their own addresses.
	directFailure string
	settings      map[float64]Settings // By start time.
	// everScraped means that metrics could once be read.
	everScraped  bool
	refusedSince time.Time
	// expected is the most servers known at once, until expectUntil has passed without them.
	expected    int
	expectUntil time.Time
}

// endpoint is a connection, with the last metrics that came over it.
type endpoint struct {
	*Conn
	Metrics
}

// indexOfProcess returns the index of the endpoint whose process the metrics are of, or -1.
func indexOfProcess(endpoints []endpoint, metrics Metrics) int {
	return slices.IndexFunc(endpoints, func(e endpoint) bool { return e.SameProcess(metrics) })
}

// NewPool returns a pool that connects on first use.
func NewPool(config *rest.Config, clock clock.Clock) *Pool {
	return &Pool{
		config:    config,
		clock:     clock,
		spreading: &spreading{clock: clock},
		proven:    &proven{},
		lock:      make(chan struct{}, 1),
	}
}

// Close ends the connections.
func (p *Pool) Close() {
	p.lock <- struct{}{}
	defer p.release()
	p.disconnect()
	p.lastBegan = time.Time{}
}

func (p *Pool) acquire(ctx context.Context) error {
	select {
	case p.lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *Pool) release() { <-p.lock }

func (p *Pool) disconnect() {
	for _, server := range p.servers {
		server.close()
	}
	p.servers = nil
}

// Scrape returns a scrape that began at notBefore or later; concurrent callers share one.
// An error is an outage. Missing permissions give a scrape with a Gap instead.
func (p *Pool) Scrape(ctx context.Context, notBefore time.Time) (*Scrape, error) {
	called := p.clock.Now()
	p.callers.Add(1)
	defer p.callers.Add(-1)
	if err := p.acquire(ctx); err != nil {
		return nil, err
	}
	defer p.release()
	if p.lastErr != nil {
		notBefore = called // A failure is shared only with the callers that were already waiting for that scrape.
	}
	if p.canShareLast(notBefore) {
		return p.last, p.lastErr
	}
	if p.callers.Load() > 1 {
		if err := poll.Sleep(ctx, p.clock, p.pauseUntil.Sub(p.clock.Now())); err != nil {
			return nil, err
		}
	}
	return p.scrapeAndKeep(ctx)
}

// canShareLast reports whether the last scrape, or its error, will do for a caller.
func (p *Pool) canShareLast(notBefore time.Time) bool {
	if p.lastBegan.IsZero() || p.lastBegan.Before(notBefore) {
		return false
	}
	if p.lastErr != nil {
		return true
	}
	// A scrape that ties each server to a connection is void once a connection has changed servers.
	reliesOnConnections := !p.last.Spread && !p.last.NoMetrics
	return !reliesOnConnections || !p.spreading.lately()
}

func (p *Pool) scrapeAndKeep(ctx context.Context) (*Scrape, error) {
	began := p.clock.Now()
	scrape, err := p.scrape(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	p.last = scrape
	p.lastErr = err
	p.lastBegan = began
	p.lastPulse = began
	return scrape, err
}

func (p *Pool) scrape(ctx context.Context) (*Scrape, error) {
	began := p.clock.Now()
	known := len(p.servers)
	refusal, err := p.refreshKnown(ctx)
	p.scrapeCost = p.clock.Since(began)
	p.pauseUntil = p.clock.Now().Add(min(pauseFactor*p.scrapeCost, maxPause))
	if len(p.servers) < known {
		p.expected = max(p.expected, known)
		p.expectUntil = began.Add(restartPeriod)
	} else if began.After(p.expectUntil) {
		p.expected = 0
	}
	lost := len(p.servers) < p.expected || known == 0
	if len(p.servers) == 0 && ctx.Err() == nil {
		refusal, err = p.refresh(ctx, 1)
	}
	switch {
	case len(p.servers) == 0 || ctx.Err() != nil:
		return nil, errors.Join(err, ctx.Err())
	case refusal != nil && p.mayBeStarting():
		return nil, apierror.Outage{Err: fmt.Errorf("an API server that may be starting: %s", refusal.Error())}
	case refusal != nil:
		p.readSettings(ctx)
		return p.describe(State{Gap: refusal.Error(), NoMetrics: true}), nil
	}
	p.everScraped = true
	p.refusedSince = time.Time{}
	leases, leaseErr := p.liveLeases(ctx, p.servers[0].Conn)
	if leaseErr != nil && !refused(leaseErr) {
		return nil, fmt.Errorf("listing the API servers' Leases: %w", leaseErr)
	}
	if lost || p.searchIsDue(leases) {
		p.leases = leases
		if err := p.search(ctx); err != nil {
			return nil, err
		}
	}
	if len(p.servers) == 0 {
		return nil, errConnectionLost
	}
	p.readSettings(ctx)
	return p.report(leaseErr), nil
}

func (p *Pool) searchIsDue(leases []string) bool {
	beganSpreading := p.spreading.lately() && (p.last == nil || !p.last.Spread)
	leasesChanged := !slices.Equal(leases, p.leases)
	return beganSpreading || leasesChanged || p.clock.Now().After(p.nextSearch)
}

// mayBeStarting keeps a restarted server, which refuses everything until it has loaded its roles,
// from being taken for one whose metrics we may not read.
func (p *Pool) mayBeStarting() bool {
	if p.refusedSince.IsZero() {
		p.refusedSince = p.clock.Now()
	}
	return p.everScraped && p.clock.Since(p.refusedSince) < apierror.DeniedPatience
}

func (p *Pool) report(leaseErr error) *Scrape {
	s := p.describe(State{
		Leases:     p.leases,
		Hostnames:  p.renewals.hostnames(p.leases),
		Unreached:  unreached(p.servers, p.leases),
		Spread:     p.spreading.lately(),
		Restarting: len(p.servers) < p.expected,
	})
	switch {
	case leaseErr != nil:
		s.Gap = fmt.Sprintf("listing the API servers' Leases: %v", leaseErr)
	case len(s.Leases) == 0:
		s.Gap = "kube-system has no API server identity Leases"
	case s.Unreached > 0:
		s.Gap = strings.TrimSuffix(s.describeUnreached()+": "+p.directFailure, ": ")
	case s.Spread && s.ReleasesDiffer():
		s.Gap = "the API servers run different releases, behind a balancer that does not say which of them answers"
	}
	// A read that an unknown server answers would move no counter that is seen, and pass for plaintext.
	s.NoMetrics = s.Spread && s.Unreached > 0
	return s
}

// describe adds the servers to a state.
func (p *Pool) describe(state State) *Scrape {
	s := &Scrape{State: state, spreading: p.spreading, proven: p.proven}
	for _, reached := range p.servers {
		server := Server{Metrics: reached.Metrics, Settings: p.settings[reached.Started]}
		if at := slices.IndexFunc(s.Leases, func(lease string) bool { return keyconfig.Hash(lease) == server.IDHash }); at >= 0 {
			server.Lease = s.Leases[at]
			server.Hostname = s.Hostnames[server.Lease]
		}
		s.Servers = append(s.Servers, server)
		s.Conns = append(s.Conns, reached.Conn)
	}
	s.nameTheLastServer()
	return s
}

// refused tells an answer that will not change by itself from an outage.
func refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) ||
		apierrors.IsNotAcceptable(err) || apierrors.IsBadRequest(err) || errors.Is(err, errUnusableMetrics)
}
