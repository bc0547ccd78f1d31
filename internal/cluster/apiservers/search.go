package apiservers

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// search opens connections until they stop finding new servers. It goes one round past
// the number of Leases, because servers with the same hostname share a Lease.
func (p *Pool) search(ctx context.Context) (err error) {
	began, known := p.clock.Now(), len(p.servers)
	for fruitless := 0; ctx.Err() == nil && !p.spreading.lately(); {
		before := len(p.servers)
		_, _ = p.refresh(ctx, searchWidth) // A server that cannot be reached shows as a Gap.
		if len(p.servers) > before {
			continue
		}
		if fruitless += searchWidth; unreached(p.servers, p.leases) == 0 || fruitless >= 4*len(p.leases) {
			break
		}
	}
	if !p.spreading.lately() && len(p.servers) > 0 && (len(p.servers) > max(known, 1) || unreached(p.servers, p.leases) > 0) {
		p.checkPinned(ctx)
	}
	p.directFailure = ""
	if !p.spreading.lately() && len(p.servers) > 0 && unreached(p.servers, p.leases) > 0 {
		p.directFailure = p.connectDirectly(ctx)
	}
	if p.spreading.lately() && len(p.servers) > 0 {
		err = p.sweep(ctx, true)
	}
	if err == nil && ctx.Err() == nil {
		p.lastSearch = p.clock.Now()
		p.nextSearch = p.clock.Now().Add(max(minSearchInterval, 20*p.clock.Since(began)))
	}
	return err
}

// checkPinned sees whether a connection stays with its server. Its requests go one
// after another, since concurrent ones can fall in step with a round-robin proxy.
func (p *Pool) checkPinned(ctx context.Context) {
	first := p.servers[0]
	for range pinningScrapes {
		if metrics, err := first.scrape(ctx, false); err != nil || p.noteMove(first.Started, metrics.Started) {
			return
		}
	}
	started := first.status(ctx).StartTime
	for i := 0; i < pinningStatuses && !started.IsZero(); i++ {
		if now := first.status(ctx).StartTime; !now.IsZero() && !now.Equal(started) {
			p.spreading.note()
			return
		}
	}
}

// refreshKnown scrapes every known server again.
func (p *Pool) refreshKnown(ctx context.Context) (refusal, failure error) {
	known := len(p.servers)
	if !p.spreading.lately() || known == 0 {
		if refusal, failure = p.refresh(ctx, 0); !p.spreading.lately() || len(p.servers) == 0 {
			return refusal, failure
		}
	}
	if failure = p.sweep(ctx, len(p.servers) < known); failure != nil && ctx.Err() == nil {
		p.disconnect()
	}
	return nil, failure
}

// noteMove tells a restart behind a proxy, which keeps the connection, from a proxy that
// spreads requests: only that one leads back to an older process, or to one already seen.
func (p *Pool) noteMove(was, now float64) (moved bool) {
	moved = now < was || now != was && slices.ContainsFunc(p.servers, func(known endpoint) bool { return known.Started == now })
	if moved {
		p.spreading.note()
	}
	return moved
}

// refresh scrapes over so many new connections or, with none, over the known ones.
// It keeps one connection to each process.
func (p *Pool) refresh(ctx context.Context, connections int) (refusal, failure error) {
	targets, kept := p.servers, []endpoint(nil)
	if connections > 0 {
		targets, kept = make([]endpoint, connections), p.servers
	}
	found, errs := make([]endpoint, len(targets)), make([]error, len(targets))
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
		seen := slices.ContainsFunc(kept, func(s endpoint) bool { return s.SameProcess(server.Metrics) })
		switch {
		case errs[i] == nil && !seen:
			kept = append(kept, server)
		case refused(errs[i]) && len(kept) == 0:
			kept, refusal = append(kept, server), errs[i]
		case server.Conn != nil:
			server.close()
		}
	}
	p.servers = kept
	return refusal, errors.Join(errs...)
}

func (p *Pool) scrapeOver(ctx context.Context, conn *Conn) (_ endpoint, err error) {
	if conn == nil {
		if conn, err = newConn(p.config, ""); err != nil {
			return endpoint{}, err
		}
	}
	metrics, err := conn.scrape(ctx, false)
	return endpoint{conn, metrics}, err
}
