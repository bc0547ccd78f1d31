package harness

import (
	"context"
	"errors"
	"io"
	"os"
)

// SaveSnapshot writes what etcdctl snapshot save would, and returns the file's path.
func (c *Cluster) SaveSnapshot(ctx context.Context) (string, error) {
	snapshot, err := c.Etcd.SnapshotWithVersion(ctx)
	if err != nil {
		return "", err
	}
	defer snapshot.Snapshot.Close()
	file, err := os.CreateTemp(c.Dir, "snapshot-*.db")
	if err != nil {
		return "", err
	}
	_, err = io.Copy(file, snapshot.Snapshot)
	return file.Name(), errors.Join(err, file.Close())
}

// SaveSnapshot wraps [Cluster.SaveSnapshot].
func (h *T) SaveSnapshot() string {
	h.tb.Helper()
	return must(h.Cluster.SaveSnapshot(h.tb.Context()))(h)
}
