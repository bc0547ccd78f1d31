package census

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/metadata"

	"github.com/svm-controller/svm-controller/internal/apiservers"
)

const (
	etcdTimeout = 10 * time.Second
	// A page aims at pageBytes. One that exceeds maxPageBytes is refused unread, and asked for again in part.
	pageBytes    = 2 << 20
	maxPageBytes = 16 << 20
	maxPageSize  = 2000
)

// Etcd reads a cluster's etcd. It only ever sends range requests.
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

// Count judges every stored object, and names all the stale ones. It also returns the directory that it read.
func (e *Etcd) Count(ctx context.Context, api metadata.Interface, q Query) (Count, string, error) {
	count := Count{Forms: map[Form]int{}}
	dir, err := e.visit(ctx, api, q, func(name string, _ int64, form Form) {
		count.Objects++
		count.Forms[form]++
		if q.Excludes(form) {
			count.Stale, count.StaleObjects = count.Stale+1, append(count.StaleObjects, name)
		} else if !q.versionSeen(form) {
			count.VersionUnseen++
		}
	})
	return count, dir, err
}

// Current returns a test for objects whose key and version were both seen to be current at that resourceVersion.
func (e *Etcd) Current(ctx context.Context, api metadata.Interface, q Query) (func(name, resourceVersion string) bool, error) {
	revisions := map[string]int64{}
	_, err := e.visit(ctx, api, q, func(name string, revision int64, form Form) {
		if !q.Excludes(form) && q.versionSeen(form) {
			revisions[name] = revision
		}
	})
	if err != nil || len(revisions) == 0 {
		return nil, err
	}
	return func(name, resourceVersion string) bool {
		revision, ok := revisions[name]
		return ok && strconv.FormatInt(revision, 10) == resourceVersion
	}, nil
}

// Elsewhere returns the paths of the encrypted values outside the given directories, by key.
// It finds other resources, and what no API serves.
func (e *Etcd) Elsewhere(ctx context.Context, api metadata.Interface, dirs []string) (map[apiservers.Key][]string, error) {
	if err := e.checkCluster(ctx, api, true); err != nil {
		return nil, err
	}
	found := map[apiservers.Key][]string{}
	note := func(kv *mvccpb.KeyValue) {
		if rest, encrypted := bytes.CutPrefix(kv.Value, []byte(apiservers.EncryptedPrefix)); encrypted {
			key := keyOf(rest)
			found[key] = append(found[key], string(kv.Key))
		}
	}
	from := e.prefix
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(dirs))) {
		if dir == "" {
			continue
		}
		if err := e.scan(ctx, from, dir, note); err != nil {
			return nil, err
		}
		from = clientv3.GetPrefixRangeEnd(dir)
	}
	return found, e.scan(ctx, from, clientv3.GetPrefixRangeEnd(e.prefix), note)
}

func (e *Etcd) visit(ctx context.Context, api metadata.Interface, q Query, each func(name string, revision int64, form Form)) (string, error) {
	dir, err := e.locate(ctx, api, q)
	if err != nil || dir == "" {
		return "", err
	}
	for _, namespace := range q.Resource.Scopes(q.Namespaces) {
		from := path.Join(dir, namespace) + "/"
		err := e.scan(ctx, from, clientv3.GetPrefixRangeEnd(from), func(kv *mvccpb.KeyValue) {
			each(string(kv.Key[len(dir):]), kv.ModRevision, formOf(kv.Value))
		})
		if err != nil {
			return "", err
		}
	}
	return dir, nil
}

// scan reads each page at the latest revision, so a compaction cannot interrupt it.
func (e *Etcd) scan(ctx context.Context, from, end string, each func(*mvccpb.KeyValue)) error {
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
			each(kv)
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
