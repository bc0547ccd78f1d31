package apiservers

import (
	"context"
	"errors"
	"slices"
	"sync"
)

const (
	// fruitlessPerLease bounds the connections of a search that find no new server.
	fruitlessPerLease = 4
	// searchCostFactor keeps searches to one part in so many of the time.
	searchCostFactor = 20
)

// search looks for the servers that are not known yet: through the kubeconfig's address, and then at their own.
// Each step may find that the load balancer spreads requests, and then only a sweep is of use.
func (p *Pool) search(ctx context.Context) error {
	began := p.clock.Now()
	known := len(p.servers)
	p.openConnections(ctx)

	foundAnother := len(p.servers) > max(known, 1)
	if p.hasPinnedServers() && (foundAnother || p.anyUnreached()) {
		p.checkPinned(ctx)
	}
	p.directFailure = ""
	if p.hasPinnedServers() && p.anyUnreached() {
		p.directFailure = p.connectDirectly(ctx)
	}
	if p.spreading.lately() && len(p.servers) > 0 {
		if err := p.sweep(ctx, true); err != nil {
			return err
		}
	}
	if ctx.Err() == nil {
		p.lastSearch = p.clock.Now()
		p.nextSearch = p.clock.Now().Add(max(minSearchInterval, searchCostFactor*p.clock.Since(began)))
	}
	return nil
}

// openConnections opens connections until they stop finding new servers. It goes one round past
// the number of Leases, because servers with the same hostname share a Lease.
func (p *Pool) openConnections(ctx context.Context) {
	fruitless := 0
	for ctx.Err() == nil && !p.spreading.lately() {
		before := len(p.servers)
		_, _ = p.refresh(ctx, searchWidth) // A server that cannot be reached shows as a Gap.
		if len(p.servers) > before {
			continue
		}
		fruitless += searchWidth
		if !p.anyUnreached() || fruitless >= fruitlessPerLease*len(p.leases) {
			return
		}
	}
}

// hasPinnedServers reports whether there is a connection, and none was lately seen to change servers.
func (p *Pool) hasPinnedServers() bool { return !p.spreading.lately() && len(p.servers) > 0 }

func (p *Pool) anyUnreached() bool { return unreached(p.servers, p.leases) > 0 }

// checkPinned sees whether a connection stays with its server. Its requests go one
// after another, since concurrent ones can fall in step with a round-robin proxy.
func (p *Pool) checkPinned(ctx context.Context) {
	first := p.servers[0]
	for range pinningScrapes {
		metrics, err := first.scrape(ctx, false)
		if err != nil || p.noteMove(first.Started, metrics.Started) {
			return
		}
	}
	started := first.status(ctx).StartTime
	if started.IsZero() {
		return
	}
	for range pinningStatuses {
		now := first.status(ctx).StartTime
		if !now.IsZero() && !now.Equal(started) {
			p.spreading.note()
			return
		}
	}
}

// refreshKnown scrapes every known server again.
func (p *Pool) refreshKnown(ctx context.Context) (refusal, failure error) {
	known := len(p.servers)
	if !p.spreading.lately() || known == 0 {
		refusal, failure = p.refresh(ctx, 0)
		if !p.spreading.lately() || len(p.servers) == 0 {
			return refusal, failure
		}
	}
	lostOne := len(p.servers) < known
	failure = p.sweep(ctx, lostOne)
	if failure != nil && ctx.Err() == nil {
		p.disconnect()
	}
	return nil, failure
}

// noteMove tells a restart behind a proxy, which keeps the connection, from a proxy that
// spreads requests: only that one leads back to an older process, or to one already seen.
func (p *Pool) noteMove(was, now float64) (moved bool) {
	isKnown := slices.ContainsFunc(p.servers, func(known endpoint) bool { return known.Started == now })
	moved = now < was || (now != was && isKnown)
	if moved {
		p.spreading.note()
	}
	return moved
}

// refresh scrapes over so many new connections or, with none, over the known ones.
// It keeps one connection to each process. refusal is set if it has kept a connection whose server refuses its metrics.
func (p *Pool) refresh(ctx context.Context, connections int) (refusal, failure error) {
	targets := p.servers
	var kept []endpoint
	if connections > 0 {
		targets = make([]endpoint, connections)
		kept = p.servers
	}
	found := make([]endpoint, len(targets))
	errs := make([]error, len(targets))
	var scrapes sync.WaitGroup
	for i, target := range targets {
		scrapes.Go(func() { found[i], errs[i] = p.scrapeOver(ctx, target.Conn) })
	}
	scrapes.Wait()
	if connections == 0 && ctx.Err() != nil {
		return nil, ctx.Err() // The connections are fine, and others are using them.
	}
	for i, server := range found {
		if was := targets[i].Started; errs[i] == nil && was != 0 {
			p.noteMove(was, server.Started)
		}
		seen := indexOfProcess(kept, server.Metrics) >= 0
		switch {
		case errs[i] == nil && !seen:
			kept = append(kept, server)
		case refused(errs[i]) && len(kept) == 0:
			kept = append(kept, server)
			refusal = errs[i]
		case server.Conn != nil:
			server.close()
		}
	}
	p.servers = kept
	return refusal, errors.Join(errs...)
}

// scrapeOver opens a new connection if conn is nil.
func (p *Pool) scrapeOver(ctx context.Context, conn *Conn) (_ endpoint, err error) {
	if conn == nil {
		conn, err = newConn(p.config, "")
		if err != nil {
			return endpoint{}, err
		}
	}
	metrics, err := conn.scrape(ctx, false)
	return endpoint{Conn: conn, Metrics: metrics}, err
}
