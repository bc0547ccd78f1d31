// Package apiservers finds a cluster's live API servers, holds a connection to
// each, and reads what their metrics say about encryption and storage.
package apiservers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/pacing"
)

const (
	// searchWidth connections are opened together, so that a round-robin balancer spreads them.
	searchWidth = 2
	// A search is repeated this often at most, unless a server comes or goes.
	minSearchInterval = 10 * time.Second
	// While several callers ask, a survey is followed by a rest of restFactor times its length, in which more gather.
	restFactor = 2
	maxRest    = time.Second
	// restartPeriod is how long a server that was lost is expected back.
	restartPeriod = time.Minute
	// distrustPeriod is how long connections are not relied on after one has changed servers.
	distrustPeriod = 5 * time.Minute
)

// Fleet surveys the API servers behind one address. It is safe for concurrent use.
type Fleet struct {
	config *rest.Config
	clock  clock.Clock

	callers atomic.Int32

	// turn is a lock on the fields below, which a caller can give up waiting for.
	turn       chan struct{}
	servers    []Server
	leases     []string
	last       *Survey
	lastErr    error
	lastBegan  time.Time
	restUntil  time.Time
	nextSearch time.Time
	trustAgain time.Time
	// sighted means that metrics could once be read.
	sighted      bool
	refusedSince time.Time
	// expected is the most servers known at once, until expectUntil has passed without them.
	expected    int
	expectUntil time.Time
}

// New returns a fleet that connects on first use.
func New(config *rest.Config) *Fleet {
	return &Fleet{config: config, clock: clock.RealClock{}, turn: make(chan struct{}, 1)}
}

// Close ends the connections.
func (f *Fleet) Close() {
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	for _, server := range f.servers {
		server.close()
	}
	f.servers, f.lastBegan = nil, time.Time{}
}

// Survey returns a survey that began at notBefore or later; concurrent callers share one.
// An error is an outage. Missing permissions give a survey with a Gap instead.
func (f *Fleet) Survey(ctx context.Context, notBefore time.Time) (*Survey, error) {
	called := f.clock.Now()
	f.callers.Add(1)
	defer f.callers.Add(-1)
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if f.lastErr != nil {
		notBefore = called // A failure is news only to those who waited for it.
	}
	if !f.lastBegan.IsZero() && !f.lastBegan.Before(notBefore) {
		return f.last, f.lastErr
	}
	if f.callers.Load() > 1 {
		if err := pacing.Sleep(ctx, f.clock, f.restUntil.Sub(f.clock.Now())); err != nil {
			return nil, err
		}
	}
	began := f.clock.Now()
	survey, err := f.survey(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	f.last, f.lastErr, f.lastBegan = survey, err, began
	return survey, err
}

func (f *Fleet) survey(ctx context.Context) (*Survey, error) {
	began, known := f.clock.Now(), len(f.servers)
	refusal, err := f.visit(ctx, 0)
	f.restUntil = f.clock.Now().Add(min(restFactor*f.clock.Since(began), maxRest))
	if len(f.servers) < known {
		f.expected, f.expectUntil = max(f.expected, known), began.Add(restartPeriod)
	} else if began.After(f.expectUntil) {
		f.expected = 0
	}
	lost := len(f.servers) < f.expected || known == 0
	if len(f.servers) == 0 && ctx.Err() == nil {
		refusal, err = f.visit(ctx, 1)
	}
	switch {
	case len(f.servers) == 0 || ctx.Err() != nil:
		return nil, errors.Join(err, ctx.Err())
	case refusal != nil && f.mayBeStarting():
		return nil, fmt.Errorf("an API server that may be starting: %s", refusal.Error())
	case refusal != nil:
		return &Survey{Servers: slices.Clone(f.servers), Gap: refusal.Error(), Blind: true}, nil
	}
	f.sighted, f.refusedSince = true, time.Time{}
	leases, leaseErr := f.servers[0].liveLeases(ctx)
	if leaseErr != nil && !refused(leaseErr) {
		return nil, fmt.Errorf("listing the API servers' Leases: %w", leaseErr)
	}
	if lost || !slices.Equal(leases, f.leases) || f.clock.Now().After(f.nextSearch) {
		f.leases = leases
		f.search(ctx)
	}
	if len(f.servers) == 0 {
		return nil, errConnectionLost
	}
	return f.report(leaseErr), nil
}

// mayBeStarting keeps a restarted server, which refuses everything until it has loaded its roles, from passing for one that cannot be checked.
func (f *Fleet) mayBeStarting() bool {
	if f.refusedSince.IsZero() {
		f.refusedSince = f.clock.Now()
	}
	return f.sighted && f.clock.Since(f.refusedSince) < apierror.DeniedPatience
}

func (f *Fleet) report(leaseErr error) *Survey {
	s := &Survey{Servers: slices.Clone(f.servers), Leases: f.leases, Restarting: len(f.servers) < f.expected}
	for i, server := range s.Servers {
		if at := slices.IndexFunc(s.Leases, func(lease string) bool { return Hash(lease) == server.IDHash }); at >= 0 {
			s.Servers[i].Lease = s.Leases[at]
		}
	}
	switch missing := unreached(s.Servers, s.Leases); {
	case f.clock.Now().Before(f.trustAgain):
		s.Gap, s.Blind, s.Restarting = "a proxy spreads the requests of one connection over several API servers", true, false
	case leaseErr != nil:
		s.Gap = fmt.Sprintf("listing the API servers' Leases: %v", leaseErr)
	case len(s.Leases) == 0:
		s.Gap = "kube-system has no API server identity Leases"
	case missing > 0:
		s.Gap = fmt.Sprintf("%d of %d live API servers could not be reached", missing, len(s.Leases))
	}
	return s
}

// refused tells an answer that will not change by itself from an outage.
func refused(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) ||
		apierrors.IsNotAcceptable(err) || apierrors.IsBadRequest(err) || errors.Is(err, errUnusableMetrics)
}
