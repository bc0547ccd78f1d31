// Package live reads a running etcd.
package live

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/svm-controller/svm-controller/internal/etcd"
)

const (
	etcdTimeout = 10 * time.Second
	// A page aims at pageBytes. One that exceeds maxPageBytes is refused unread, and asked for again in part.
	pageBytes    = 2 << 20
	maxPageBytes = 16 << 20
	maxPageSize  = 2000
)

// Client is the etcd.Reader of a running etcd. It sends only range and status requests.
type Client struct {
	config Config
	prefix string
	// clusters begins with the main one.
	clusters []etcdCluster
}

type etcdCluster struct {
	*clientv3.Client
	// dirs are what an override keeps here.
	dirs []string
}

// Open returns a reader that connects on first use, and disconnects when ctx ends. It is nil if the config names no servers.
func Open(ctx context.Context, config Config) (etcd.Reader, error) {
	if err := config.Validate(); err != nil || len(config.Servers) == 0 {
		return nil, err
	}
	tlsConfig, err := config.tls()
	if err != nil {
		return nil, err
	}
	e := &Client{config: config, prefix: etcd.KeyPrefix(config.Prefix)}
	open := func(servers, dirs []string) error {
		client, err := clientv3.New(clientv3.Config{Endpoints: servers, TLS: tlsConfig, MaxCallRecvMsgSize: maxPageBytes, Logger: zap.NewNop()})
		if err == nil {
			e.clusters = append(e.clusters, etcdCluster{client, dirs})
		}
		return err
	}
	err = open(config.Servers, nil)
	// An override of one resource outweighs that of its group, in whichever order they are given.
	for _, wholeGroups := range []bool{true, false} {
		for _, override := range config.Overrides {
			resource, servers, _ := parseOverride(override) // Validate has checked it.
			switch {
			case wholeGroups && resource.Resource == "*":
				err = errors.Join(err, open(servers, etcd.NewLayout().DirectoriesOf(resource.Group)))
			case !wholeGroups && resource.Resource != "*":
				err = errors.Join(err, open(servers, etcd.Directories(resource)))
			}
		}
	}
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", errors.Join(err, e.close()))
	}
	context.AfterFunc(ctx, func() { _ = e.close() })
	return e, nil
}

func (e *Client) close() (err error) {
	for _, cluster := range e.clusters {
		err = errors.Join(err, cluster.Close())
	}
	return err
}

// clusterOf returns the index of the cluster that the API server keeps a path in. The last override wins.
func (e *Client) clusterOf(path string) int {
	for i, cluster := range slices.Backward(e.clusters) {
		if slices.ContainsFunc(cluster.dirs, func(dir string) bool { return strings.HasPrefix(path, dir) }) {
			return i
		}
	}
	return 0
}

// IsOverridden reports whether a path is kept in another etcd than the main one.
func (e *Client) IsOverridden(path string) bool {
	return !slices.Equal(e.clusters[e.clusterOf(path)].Endpoints(), e.clusters[0].Endpoints())
}

// At returns the value that a path had at a revision, or nil if there was none or etcd lacks that revision.
func (e *Client) At(ctx context.Context, path string, revision int64) (*etcd.Value, error) {
	stored, err := e.clusters[e.clusterOf(path)].get(ctx, e.prefix+path, clientv3.WithRev(revision))
	if errors.Is(err, rpctypes.ErrFutureRev) || errors.Is(err, rpctypes.ErrCompacted) || err == nil && len(stored.Kvs) == 0 {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &etcd.Value{Path: path, Revision: stored.Kvs[0].ModRevision, Data: stored.Kvs[0].Value}, nil
}

// Prefix returns what comes before a Value's Path in its etcd key.
func (e *Client) Prefix() string { return e.prefix }

// Scan yields each value from the cluster that the API server reads it from.
func (e *Client) Scan(ctx context.Context, dir string, each func(etcd.Value)) error {
	err := e.scan(ctx, e.clusterOf(dir), dir, each)
	for i, cluster := range e.clusters {
		for _, moved := range cluster.dirs {
			if err == nil && dir == "" {
				err = e.scan(ctx, i, moved, each)
			}
		}
	}
	return err
}

// scan reads each page at the latest revision, so a compaction cannot interrupt it.
// Its ranges end where a directory does, since kine answers no others.
func (e *Client) scan(ctx context.Context, cluster int, dir string, each func(etcd.Value)) error {
	from, end := e.prefix+dir, clientv3.GetPrefixRangeEnd(e.prefix+dir)
	for limit := 16; ; {
		page, err := e.clusters[cluster].get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(int64(limit)))
		if status.Code(err) == codes.ResourceExhausted && limit > 1 {
			limit = max(limit/8, 1)
			continue
		}
		if err != nil {
			return err
		}
		size, start := 1, from
		for _, kv := range page.Kvs {
			key := string(kv.Key)
			if path, ok := strings.CutPrefix(key, e.prefix); ok && strings.HasPrefix(path, dir) && key+"\x00" != start && e.clusterOf(path) == cluster {
				each(etcd.Value{Path: path, Revision: kv.ModRevision, Data: kv.Value})
			}
			size, from = size+len(kv.Value), key+"\x00"
		}
		if !page.More {
			return nil
		}
		if from == start {
			return fmt.Errorf("reading etcd: the pages of %s%s do not advance", e.prefix, dir)
		}
		limit = max(min(pageBytes*len(page.Kvs)/size, 8*limit, maxPageSize), 1)
	}
}

func (c etcdCluster) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	response, err := c.Get(ctx, key, options...)
	if err != nil {
		hint := ""
		if ctx.Err() != nil {
			hint = " (check the address and the TLS flags)"
		}
		return nil, fmt.Errorf("reading etcd at %s%s: %w", strings.Join(c.Endpoints(), ","), hint, err)
	}
	return response, nil
}
