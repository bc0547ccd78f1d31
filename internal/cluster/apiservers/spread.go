package apiservers

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
)

// Some balancers spread the requests of one connection over the servers. Each scrape says which
// process it came from, so the functions here scrape until they have heard from every one.

const (
	// spreadPeriod is how long connections are not relied on after one has changed servers.
	spreadPeriod = 5 * time.Minute
	// triesPerServer leaves about one chance in ten million that a fair balancer hides a server.
	triesPerServer = 16
)

// spreading remembers when a connection was last seen to change servers.
type spreading struct {
	clock clock.Clock
	until atomic.Int64
}

func (s *spreading) note() { s.until.Store(s.clock.Now().Add(spreadPeriod).UnixNano()) }

func (s *spreading) lately() bool { return s.clock.Now().UnixNano() < s.until.Load() }

// Tries is how often to repeat a request that does not say who answered it, so that every server gets it.
func (s State) Tries() int {
	if !s.Spread {
		return 1
	}
	return triesPerServer * len(s.Servers)
}

// scrapeEachInTurn renews the metrics of every server. Its requests go one after
// another, since concurrent ones can fall in step with a round-robin balancer.
func (s *Scrape) scrapeEachInTurn(ctx context.Context) error {
	heard := make([]bool, len(s.Servers))
	for range 2 * s.Tries() {
		metrics, err := s.Conns[0].scrape(ctx, true)
		if err != nil {
			return err
		}
		at := s.indexOf(metrics)
		if at < 0 {
			break
		}
		s.Servers[at].Metrics = metrics
		heard[at] = true
		if !slices.Contains(heard, false) {
			return nil
		}
	}
	return ErrServersChanged
}

// sweep is refresh and search for a balancer that spreads requests. The servers keep their order.
func (p *Pool) sweep(ctx context.Context, thorough bool) error {
	conn := p.servers[0].Conn
	known := p.servers
	var found []endpoint
	for fruitless := 0; fruitless < triesPerServer*max(len(p.leases), len(known)); fruitless++ {
		metrics, err := conn.scrape(ctx, true)
		if err != nil {
			return err
		}
		if at := indexOfProcess(found, metrics); at >= 0 {
			found[at].Metrics = metrics
		} else {
			found = append(found, endpoint{Conn: conn, Metrics: metrics})
			fruitless = 0
		}
		foundAll := len(found) >= len(known) && unreached(found, p.leases) == 0
		// Servers with the same hostname share a Lease, so a thorough sweep goes on for a while after that.
		lookedEnough := !thorough || fruitless >= 2*len(found)
		if foundAll && lookedEnough {
			break
		}
	}
	if len(found) > 1 {
		p.spreading.note()
	}
	slices.SortStableFunc(found, func(a, b endpoint) int {
		return indexOfProcess(known, a.Metrics) - indexOfProcess(known, b.Metrics)
	})
	for _, server := range known {
		if server.Conn != conn {
			server.close()
		}
	}
	p.servers = found
	return nil
}
