package apiservers

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// search opens connections until they stop finding new servers. It goes one round past
// the number of Leases, because servers with the same hostname share a Lease.
func (p *Pool) search(ctx context.Context) {
	began, known := p.clock.Now(), len(p.servers)
	for fruitless := 0; ctx.Err() == nil; {
		before := len(p.servers)
		_, _ = p.refresh(ctx, searchWidth) // A server that cannot be reached shows as a Gap.
		if len(p.servers) > before {
			continue
		}
		if fruitless += searchWidth; unreached(p.servers, p.leases) == 0 || fruitless >= 4*len(p.leases) {
			break
		}
	}
	if len(p.servers) > known {
		_, _ = p.refresh(ctx, 0) // With a second server known, see whether connections stay with theirs.
	}
	if ctx.Err() == nil {
		p.nextSearch = p.clock.Now().Add(max(minSearchInterval, 20*p.clock.Since(began)))
	}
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
		if was := targets[i].Started; errs[i] == nil && was != 0 && was != server.Started && !p.isSuccessor(server, was) {
			p.trustAgain = p.clock.Now().Add(distrustPeriod)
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

// isSuccessor tells a restart behind a proxy, which keeps the connection, from a
// proxy that spreads requests: only that one leads back to a process already seen.
func (p *Pool) isSuccessor(server endpoint, predecessor float64) bool {
	return server.Started > predecessor && !slices.ContainsFunc(p.servers, func(known endpoint) bool { return known.Started == server.Started })
}

func (p *Pool) scrapeOver(ctx context.Context, conn *Conn) (_ endpoint, err error) {
	if conn == nil {
		if conn, err = newConn(p.config); err != nil {
			return endpoint{}, err
		}
	}
	metrics, err := conn.scrape(ctx)
	return endpoint{conn, metrics}, err
}
