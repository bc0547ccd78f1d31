package migration

import (
	"context"
	"sync"

	"github.com/svm-controller/svm-controller/internal/engine/backup"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// announcedBackup stores its location in the status before the first object loses a field, so that no crash hides it.
type announcedBackup struct {
	*backup.Secrets
	status *reporter

	mu        sync.Mutex
	announced bool
}

func (c *Controller) newBackup(m *svmv1.StorageVersionMigration, status *reporter) *announcedBackup {
	secrets := &backup.Secrets{
		Client:      c.secrets,
		Namespace:   c.namespace,
		ID:          string(m.UID),
		Clock:       c.clock,
		Annotations: map[string]string{"svm.dev/migration": m.Name, "svm.dev/resource": m.Spec.Resource.GroupResource().String()},
	}
	return &announcedBackup{Secrets: secrets, status: status}
}

func (b *announcedBackup) Save(ctx context.Context, original backup.Original) error {
	if err := b.Secrets.Save(ctx, original); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.announced {
		return nil
	}
	b.status.edit(func(m *svmv1.StorageVersionMigration) { m.Status.Backup = b.Location() })
	err := b.status.retry(ctx, b.status.save)
	b.announced = err == nil
	return err
}
