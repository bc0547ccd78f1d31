package apiservers

import (
	"context"
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
)

const (
	// PulsePeriod is how often Latest asks whether the servers are still the same processes.
	PulsePeriod = time.Second
	// A reload of keys, or a restart that a proxy hides, shows only in the metrics.
	// Reading those may take one part in watchCostFactor of a server's time.
	watchCostFactor = 50
	minWatchPeriod  = 3 * time.Second
	maxWatchPeriod  = 30 * time.Second
)

// Latest is for callers that ask every second whether the servers have changed. It returns the last scrape
// while small requests show that no server has come, gone or restarted, and otherwise a new one.
func (p *Pool) Latest(ctx context.Context) (*Scrape, error) {
	if err := p.acquire(ctx); err != nil {
		return nil, err
	}
	defer p.release()
	period := min(max(watchCostFactor*p.scrapeCost, minWatchPeriod), maxWatchPeriod)
	if p.last == nil || p.last.Restarting || p.clock.Since(p.lastBegan) >= period {
		return p.scrapeAndKeep(ctx)
	}
	if p.clock.Since(p.lastPulse) < PulsePeriod {
		return p.last, nil
	}
	began := p.clock.Now()
	same := p.sameProcesses(ctx)
	if ctx.Err() != nil { // A caller that has left shows nothing about the servers, and must not cost a search.
		return nil, ctx.Err()
	}
	if !same {
		p.nextSearch = time.Time{}
		return p.scrapeAndKeep(ctx)
	}
	p.lastPulse = began
	return p.last, nil
}

// sameProcesses lists the identity Leases over every connection. A connection ends
// with its server, and a server that joins or comes back renews its Lease at once.
func (p *Pool) sameProcesses(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	for _, conn := range slices.Compact(slices.Clone(p.last.Conns)) {
		leases, err := conn.identityLeases(ctx)
		if refused(err) && len(p.last.Leases) == 0 {
			continue // They could never be read, and the refusal shows that the connection lives.
		}
		if err != nil {
			return false
		}
		_, live, undecided := p.renewals.after(leases, p.clock.Now())
		leasesChanged := undecided || !slices.Equal(live, p.leases)
		if leasesChanged && !p.last.NoMetrics {
			return false
		}
	}
	return true
}

// AwaitUnreached tells a server that is out of reach from one that has just stopped, whose Lease looks live for a
// while. It returns once all are reached, or every live Lease has been renewed and a new search has failed too.
func (p *Pool) AwaitUnreached(ctx context.Context) (*Scrape, error) {
	began := p.clock.Now()
	var scrape *Scrape
	err := poll.Until(ctx, p.clock, PulsePeriod, func() (settled bool, err error) {
		scrape, settled, err = p.lookForUnreached(ctx, began)
		return settled, err
	})
	if err != nil {
		return nil, err
	}
	return scrape, nil
}

func (p *Pool) lookForUnreached(ctx context.Context, since time.Time) (_ *Scrape, settled bool, _ error) {
	if err := p.acquire(ctx); err != nil {
		return nil, false, err
	}
	defer p.release()
	notRenewed := func(lease string) bool { return !p.renewals[lease].firstSeen.After(since) }
	lastTry := !slices.ContainsFunc(p.leases, notRenewed) || p.clock.Since(since) >= restartPeriod
	if lastTry && p.lastSearch.Before(p.clock.Now().Add(-PulsePeriod)) {
		p.nextSearch = time.Time{}
	} else if p.last != nil && p.clock.Since(p.lastBegan) < PulsePeriod {
		return p.last, lastTry || p.last.Unreached == 0, nil // Another caller has just looked.
	}
	scrape, err := p.scrapeAndKeep(ctx)
	if err != nil {
		return nil, false, err
	}
	return scrape, lastTry || scrape.Unreached == 0, nil
}
