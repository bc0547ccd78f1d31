// Package live reads a running etcd.
package live

import (
	"context"
	"crypto/tls"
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
	// The first page is small, since nothing is known yet of the size of its values.
	firstPageSize = 16
	maxPageSize   = 2000
	// pageFactor is the most by which a page's limit differs from the last one's.
	pageFactor = 8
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
	client := &Client{config: config, prefix: etcd.KeyPrefix(config.Prefix)}
	err = client.addCluster(config.Servers, nil, tlsConfig)
	for _, override := range config.overridesByWeight() {
		err = errors.Join(err, client.addCluster(override.servers, override.directories(), tlsConfig))
	}
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", errors.Join(err, client.close()))
	}
	context.AfterFunc(ctx, func() { _ = client.close() })
	return client, nil
}

func (c *Client) addCluster(servers, dirs []string, tlsConfig *tls.Config) error {
	client, err := clientv3.New(clientv3.Config{
		Endpoints:          servers,
		TLS:                tlsConfig,
		MaxCallRecvMsgSize: maxPageBytes,
		Logger:             zap.NewNop(),
	})
	if err != nil {
		return err
	}
	c.clusters = append(c.clusters, etcdCluster{Client: client, dirs: dirs})
	return nil
}

func (c *Client) close() (err error) {
	for _, cluster := range c.clusters {
		err = errors.Join(err, cluster.Close())
	}
	return err
}

// clusterOf returns the index of the cluster that the API server keeps a path in. The last override wins.
func (c *Client) clusterOf(path string) int {
	for i, cluster := range slices.Backward(c.clusters) {
		if slices.ContainsFunc(cluster.dirs, func(dir string) bool { return strings.HasPrefix(path, dir) }) {
			return i
		}
	}
	return 0
}

// IsOverridden reports whether a path is kept in another etcd than the main one.
func (c *Client) IsOverridden(path string) bool {
	return !slices.Equal(c.clusters[c.clusterOf(path)].Endpoints(), c.clusters[0].Endpoints())
}

// At returns the value that a path had at a revision, or nil if there was none or etcd lacks that revision.
func (c *Client) At(ctx context.Context, path string, revision int64) (*etcd.Value, error) {
	stored, err := c.clusters[c.clusterOf(path)].get(ctx, c.prefix+path, clientv3.WithRev(revision))
	switch {
	case errors.Is(err, rpctypes.ErrFutureRev), errors.Is(err, rpctypes.ErrCompacted):
		return nil, nil
	case err != nil:
		return nil, err
	case len(stored.Kvs) == 0:
		return nil, nil
	}
	return &etcd.Value{Path: path, Revision: stored.Kvs[0].ModRevision, Data: stored.Kvs[0].Value}, nil
}

// Prefix returns what comes before a Value's Path in its etcd key.
func (c *Client) Prefix() string { return c.prefix }

// Scan yields each value from the cluster that the API server reads it from.
func (c *Client) Scan(ctx context.Context, dir string, each func(etcd.Value)) error {
	err := c.scan(ctx, c.clusterOf(dir), dir, each)
	if err != nil || dir != "" {
		return err
	}
	for i, cluster := range c.clusters {
		for _, moved := range cluster.dirs {
			if err := c.scan(ctx, i, moved, each); err != nil {
				return err
			}
		}
	}
	return nil
}

// scan reads each page at the latest revision, so a compaction cannot interrupt it.
// Its ranges end where a directory does, since kine answers no others.
func (c *Client) scan(ctx context.Context, cluster int, dir string, each func(etcd.Value)) error {
	from := c.prefix + dir
	end := clientv3.GetPrefixRangeEnd(from)
	limit := firstPageSize
	for {
		page, err := c.clusters[cluster].get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(int64(limit)))
		if status.Code(err) == codes.ResourceExhausted && limit > 1 {
			limit = max(limit/pageFactor, 1)
			continue
		}
		if err != nil {
			return err
		}
		next := from
		size := 1 // It is divided by.
		for _, kv := range page.Kvs {
			next = string(kv.Key) + "\x00"
			size += len(kv.Value)
			path, hasPrefix := strings.CutPrefix(string(kv.Key), c.prefix)
			inDir := hasPrefix && strings.HasPrefix(path, dir)
			repeated := next == from // A page can begin with the last key of the one before it.
			if inDir && !repeated && c.clusterOf(path) == cluster {
				each(etcd.Value{Path: path, Revision: kv.ModRevision, Data: kv.Value})
			}
		}
		if !page.More {
			return nil
		}
		if next == from {
			return fmt.Errorf("reading etcd: the pages of %s%s do not advance", c.prefix, dir)
		}
		from = next
		fitting := pageBytes * len(page.Kvs) / size
		limit = max(min(fitting, pageFactor*limit, maxPageSize), 1)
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
