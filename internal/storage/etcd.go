package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	etcdTimeout = 10 * time.Second
	// A page aims at pageBytes. One that exceeds maxPageBytes is refused unread, and asked for again in part.
	pageBytes    = 2 << 20
	maxPageBytes = 16 << 20
	maxPageSize  = 2000
)

// Etcd is the Source that reads a live etcd. It only ever sends range requests.
type Etcd struct {
	client *clientv3.Client
	prefix string
}

// OpenEtcd returns a reader that connects on first use, or nil if the config names no servers.
func OpenEtcd(config EtcdConfig) (*Etcd, error) {
	if err := config.Validate(); err != nil || len(config.Servers) == 0 {
		return nil, err
	}
	tlsConfig, err := config.tls()
	if err != nil {
		return nil, err
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: config.Servers, TLS: tlsConfig, MaxCallRecvMsgSize: maxPageBytes, Logger: zap.NewNop()})
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	prefix := path.Join("/", cmp.Or(config.Prefix, defaultPrefix))
	return &Etcd{client: client, prefix: strings.TrimSuffix(prefix, "/") + "/"}, nil
}

// Close ends the connection.
func (e *Etcd) Close() error { return e.client.Close() }

// At returns the value that a path had at a revision, or nil if there was none or etcd lacks that revision.
func (e *Etcd) At(ctx context.Context, path string, revision int64) (*Value, error) {
	stored, err := e.get(ctx, e.prefix+path, clientv3.WithRev(revision))
	if errors.Is(err, rpctypes.ErrFutureRev) || errors.Is(err, rpctypes.ErrCompacted) || err == nil && len(stored.Kvs) == 0 {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &Value{Path: path, Revision: stored.Kvs[0].ModRevision, Data: stored.Kvs[0].Value}, nil
}

// Prefix returns what comes before a Value's Path in its etcd key.
func (e *Etcd) Prefix() string { return e.prefix }

// Scan reads each page at the latest revision, so a compaction cannot interrupt it.
func (e *Etcd) Scan(ctx context.Context, dir string, each func(Value)) error {
	from, end := e.prefix+dir, clientv3.GetPrefixRangeEnd(e.prefix+dir)
	for limit := 16; ; {
		page, err := e.get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(int64(limit)))
		if status.Code(err) == codes.ResourceExhausted && limit > 1 {
			limit = max(limit/8, 1)
			continue
		}
		if err != nil {
			return err
		}
		size := 1
		for _, kv := range page.Kvs {
			each(Value{Path: string(kv.Key[len(e.prefix):]), Revision: kv.ModRevision, Data: kv.Value})
			size, from = size+len(kv.Value), string(kv.Key)+"\x00"
		}
		if !page.More {
			return nil
		}
		limit = max(min(pageBytes*len(page.Kvs)/size, 8*limit, maxPageSize), 1)
	}
}

func (e *Etcd) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	response, err := e.client.Get(ctx, key, options...)
	if err != nil {
		hint := ""
		if ctx.Err() != nil {
			hint = " (check the address and the TLS flags)"
		}
		return nil, fmt.Errorf("reading etcd at %s%s: %w", strings.Join(e.client.Endpoints(), ","), hint, err)
	}
	return response, nil
}
