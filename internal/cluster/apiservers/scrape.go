package apiservers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"golang.org/x/sync/errgroup"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
)

// ErrServersChanged says that two scrapes cannot be compared.
var ErrServersChanged = apierror.Outage{Err: errors.New("an API server restarted, or the load balancer moved a connection")}

var errUnusableMetrics = errors.New("/metrics is not that of an API server")

// Scrape is the servers' state, and the way to ask them more.
type Scrape struct {
	State
	// Conns has one for each of the Servers. If the state is Spread, any of them reaches any server.
	Conns []*Conn

	spreading *spreading
	proven    *proven
}

// Again scrapes the same processes, over the same connections.
func (s *Scrape) Again(ctx context.Context) (*Scrape, error) { return s.again(ctx, s.Spread) }

func (s *Scrape) again(ctx context.Context, withTraffic bool) (*Scrape, error) {
	next := *s
	next.Servers = slices.Clone(s.Servers)
	if s.Spread {
		return &next, next.scrapeEachInTurn(ctx)
	}
	var group errgroup.Group
	for i, conn := range s.Conns {
		group.Go(func() error {
			metrics, err := conn.scrape(ctx, withTraffic)
			next.Servers[i].Metrics = metrics
			if err != nil || metrics.Started == s.Servers[i].Started {
				return err
			}
			if s.indexOf(metrics) >= 0 { // The connection has moved to another of the known servers.
				s.spreading.note()
			}
			return ErrServersChanged
		})
	}
	return &next, group.Wait()
}

func (s State) indexOf(process Metrics) int {
	return slices.IndexFunc(s.Servers, func(server Server) bool {
		return server.Started == process.Started && (server.IDHash == "" || server.IDHash == process.IDHash)
	})
}

func (c *Conn) scrape(ctx context.Context, withTraffic bool) (Metrics, error) {
	record := recorders()
	if withTraffic {
		maps.Copy(record, trafficRecorders())
	}
	contentType, body, err := c.getMetrics(ctx, slices.Sorted(maps.Keys(record)))
	if err != nil {
		return Metrics{}, err
	}
	return parseMetrics(contentType, body, record)
}

// getMetrics asks for some families only, which halves the cost for Kubernetes 1.37. Earlier releases send them all.
func (c *Conn) getMetrics(ctx context.Context, families []string) (contentType string, body []byte, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// A server with many CRDs writes protobuf in about half the time of text.
	accept := string(expfmt.NewFormat(expfmt.TypeProtoDelim)) + ",text/plain;q=0.5"
	request := c.get("/metrics").SetHeader("Accept", accept)
	for _, family := range families {
		request.Param("name[]", family)
	}
	result := request.Do(ctx).ContentType(&contentType)
	if err := result.Error(); err != nil {
		if failed, ok := errors.AsType[*url.Error](err); ok {
			failed.URL, _, _ = strings.Cut(failed.URL, "?") // The families would push the cause out of a message.
		}
		return "", nil, fmt.Errorf("reading /metrics: %w", err)
	}
	body, _ = result.Raw()
	return contentType, body, nil
}
