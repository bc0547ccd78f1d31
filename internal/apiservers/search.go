package apiservers

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// search opens connections until they stop finding new servers. It goes one round past
// the number of Leases, because servers with the same hostname share a Lease.
func (f *Fleet) search(ctx context.Context) {
	began, known := f.clock.Now(), len(f.servers)
	for fruitless := 0; ctx.Err() == nil; {
		before := len(f.servers)
		_, _ = f.visit(ctx, searchWidth) // A server that cannot be reached shows as a Gap.
		if len(f.servers) > before {
			continue
		}
		if fruitless += searchWidth; unreached(f.servers, f.leases) == 0 || fruitless >= 4*len(f.leases) {
			break
		}
	}
	if len(f.servers) > known {
		_, _ = f.visit(ctx, 0) // With a second server known, see whether connections stay with theirs.
	}
	if ctx.Err() == nil {
		f.nextSearch = f.clock.Now().Add(max(minSearchInterval, 20*f.clock.Since(began)))
	}
}

// visit scrapes over so many new connections or, with none, over the known ones.
// It keeps one connection to each process.
func (f *Fleet) visit(ctx context.Context, connections int) (refusal, failure error) {
	targets, kept := f.servers, []Server(nil)
	if connections > 0 {
		targets, kept = make([]Server, connections), f.servers
	}
	found, errs := make([]Server, len(targets)), make([]error, len(targets))
	var scrapes sync.WaitGroup
	for i, target := range targets {
		scrapes.Go(func() { found[i], errs[i] = f.scrape(ctx, target.Conn) })
	}
	scrapes.Wait()
	if connections == 0 && ctx.Err() != nil {
		return nil, ctx.Err() // The connections are fine, and others are using them.
	}
	for i, server := range found {
		if was := targets[i].Started; errs[i] == nil && was != 0 && was != server.Started && !f.isSuccessor(server, was) {
			f.trustAgain = f.clock.Now().Add(distrustPeriod)
		}
		seen := slices.ContainsFunc(kept, func(s Server) bool { return s.Started == server.Started && s.IDHash == server.IDHash })
		switch {
		case errs[i] == nil && !seen:
			kept = append(kept, server)
		case refused(errs[i]) && len(kept) == 0:
			kept, refusal = append(kept, server), errs[i]
		case server.Conn != nil:
			server.close()
		}
	}
	f.servers = kept
	return refusal, errors.Join(errs...)
}

// isSuccessor tells a restart behind a proxy, which keeps the connection, from a
// proxy that spreads requests: only that one leads back to a process already seen.
func (f *Fleet) isSuccessor(server Server, predecessor float64) bool {
	return server.Started > predecessor && !slices.ContainsFunc(f.servers, func(known Server) bool { return known.Started == server.Started })
}

func (f *Fleet) scrape(ctx context.Context, conn *Conn) (_ Server, err error) {
	if conn == nil {
		if conn, err = newConn(f.config); err != nil {
			return Server{}, err
		}
	}
	return conn.scrape(ctx)
}
