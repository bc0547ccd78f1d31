package harness

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// RestoreEtcd puts a snapshot in place of etcd's data, under running API servers.
// A positive bump is added to the revision, with etcdutl's --bump-revision.
func (c *Cluster) RestoreEtcd(ctx context.Context, snapshot string, bump int) error {
	etcdutl, err := etcdutlBinary(ctx)
	if err != nil {
		return err
	}
	data := c.path(UniqueName("etcd"))
	args := []string{"snapshot", "restore", snapshot, "--data-dir", data}
	if bump > 0 {
		args = append(args, "--mark-compacted", fmt.Sprint("--bump-revision=", bump))
	}
	if _, err := output(ctx, "", etcdutl, args...); err != nil {
		return err
	}
	c.etcd.Kill()
	return retryTakenPort(func() error { return c.runEtcd(ctx, data) })
}

// Restore is RestoreEtcd as Kubernetes' documentation has it, with the API servers stopped meanwhile.
func (c *Cluster) Restore(ctx context.Context, snapshot string, bump int) error {
	for _, server := range c.Servers {
		server.Stop()
	}
	if err := c.RestoreEtcd(ctx, snapshot, bump); err != nil {
		return err
	}
	var group errgroup.Group
	for _, server := range c.Servers {
		group.Go(func() error { return server.Start(ctx) })
	}
	return group.Wait()
}
