package harness

import (
	"context"
	"regexp"

	clientv3 "go.etcd.io/etcd/client/v3"
)

var managerTime = regexp.MustCompile(`"time":"\d{4}-`)

// AgeManagers makes the managedFields of the custom resources under a prefix years old, in etcd.
func (c *Cluster) AgeManagers(ctx context.Context, prefix string) error {
	stored, err := c.Etcd.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	for _, kv := range stored.Kvs {
		if _, err := c.Etcd.Put(ctx, string(kv.Key), managerTime.ReplaceAllString(string(kv.Value), `"time":"2020-`)); err != nil {
			return err
		}
	}
	return nil
}
