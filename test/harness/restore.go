package harness

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	return c.replaceEtcd(ctx, data)
}

// RestartEtcd stops etcd and starts it on the same data, under running API servers.
func (c *Cluster) RestartEtcd(ctx context.Context) error {
	return c.replaceEtcd(ctx, c.etcdData)
}

// replaceEtcd stops an etcd that serves TLS with SIGTERM, as a kubelet does. The API server
// then sees its watches end with another code than after a kill.
func (c *Cluster) replaceEtcd(ctx context.Context, data string) error {
	if c.options.EtcdTLS {
		_ = c.etcd.Stop() // It ends itself with the signal, and so not with 0.
	}
	c.etcd.Kill()
	return retryTakenPort(func() error { return c.runEtcd(ctx, data) })
}

// RestartEtcd wraps [Cluster.RestartEtcd], and waits until the API servers have found etcd again.
func (h *T) RestartEtcd() {
	h.tb.Helper()
	h.Must(h.Cluster.RestartEtcd(h.tb.Context()))
	h.awaitWatches()
}

// HideFromCache undoes some changes by a restore under the running API servers, whose watch
// caches never learn of that. A custom resource has a cache only once it has been listed.
func (h *T) HideFromCache(changes func()) {
	h.tb.Helper()
	snapshot := h.SaveSnapshot()
	changes()
	// Until etcd's revision has passed the caches', as it soon does in a busy cluster, the restore is plain to see.
	const margin = 100
	cachesAt := h.Revision() + margin
	h.Must(h.RestoreEtcd(h.tb.Context(), snapshot, 0))
	for h.Revision() <= cachesAt {
		must(h.Etcd.Put(h.tb.Context(), "/elsewhere", ""))(h)
	}
	h.awaitWatches()
}

// awaitWatches relies on a consistent list, which needs a working watch.
func (h *T) awaitWatches() {
	h.tb.Helper()
	for _, server := range h.Servers {
		h.Eventually(func(ctx context.Context) error {
			_, err := server.Kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
			return err
		})
	}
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
