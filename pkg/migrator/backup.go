package migrator

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Backup keeps the originals of objects whose write drops or replaces a value. They are
// whole and in plain text: keep them as well protected as the objects are.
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

// keeper saves the originals of one resource, in a place that protects them no less than etcd does.
type keeper struct {
	place    Backup
	subject  assurance.Subject
	gatherer *evidence.Gatherer
	status   *reporter

	mu sync.Mutex
	// judged is set at the first save, since most migrations make none.
	judged  bool
	refusal error
}

func (k *keeper) save(ctx context.Context, original Original) (location string, err error) {
	if k.place == nil {
		return "", apierrors.NewBadRequest("the request has no Backup")
	}
	if err := k.checkProtection(ctx); err != nil {
		return "", err
	}
	if err := k.place.Save(ctx, original); err != nil {
		return "", err
	}
	location = k.place.Location()
	if k.status.get().Backup != location {
		k.status.update(func(s *Status) { s.Backup = location })
	}
	return location, nil
}

func (k *keeper) checkProtection(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.judged {
		return k.refusal
	}
	findings, err := k.protectionFindings(ctx)
	if err != nil {
		return err
	}
	if err := (verdict.Gate{}).Pass("save a copy", findings...); err != nil {
		k.refusal = apierrors.NewBadRequest(err.Error()) // Trying again would not help.
	}
	k.judged = true
	return k.refusal
}

// protectionFindings compares the place with etcd. A place that the caller chose is the caller's responsibility.
func (k *keeper) protectionFindings(ctx context.Context) ([]verdict.Finding, error) {
	switch place := k.place.(type) {
	case backup.InCluster:
		finding, err := k.gatherer.JudgeSecrets(ctx, k.subject, place)
		return []verdict.Finding{finding}, err
	case backup.DefaultDir:
		original, err := k.gatherer.MostProtection(ctx, k.subject)
		return []verdict.Finding{backup.Compare(k.subject.Resource.String(), original, "files in the default folder", backup.Plain)}, err
	default:
		return nil, nil
	}
}
