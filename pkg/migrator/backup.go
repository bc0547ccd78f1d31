package migrator

import (
	"context"
	"encoding/json"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/backup"
	"github.com/svm-controller/svm-controller/internal/evidence"
	"github.com/svm-controller/svm-controller/internal/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// Backup keeps the originals of objects whose write drops a field.
type Backup interface {
	// Save must return nil only once the original is stored for good. It is called concurrently.
	Save(context.Context, Original) error
	// Location says where the originals are, for the Status.
	Location() string
}

// Original is a whole object, as it was before its write.
type Original = backup.Original

// BackupDir returns a Backup that saves each original in a file with mode 0600. It makes the folder on first use.
func BackupDir(path string) Backup { return backup.Dir(path) }

// newPruning returns what a writer of custom resources needs so as to lose no field.
func newPruning(request Request, t target, gatherer *evidence.Gatherer, status *reporter) *writer.Pruning {
	var etcdFailed atomic.Bool
	return &writer.Pruning{
		Refuse: !request.Pruning.allows(t.crd),
		Save: func(ctx context.Context, original Original) (string, error) {
			if request.Backup == nil {
				return "", apierrors.NewBadRequest("the request has no Backup")
			}
			if err := request.Backup.Save(ctx, original); err != nil {
				return "", err
			}
			location := request.Backup.Location()
			if status.get().Backup != location {
				status.update(func(s *Status) { s.Backup = location })
			}
			return location, nil
		},
		Stored: func(ctx context.Context, object gcmonitor.Object) json.RawMessage {
			if etcdFailed.Load() {
				return nil
			}
			stored, err := gatherer.StoredJSON(ctx, t.resource.GVR.GroupResource(), object.Key(), object.UID(), object.ResourceVersion())
			if err != nil && ctx.Err() == nil && !etcdFailed.Swap(true) {
				status.warn("fields that only etcd shows may be dropped unseen: " + err.Error())
			}
			return stored
		},
	}
}
