package migrator

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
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
	secrets := catalog.Resource{GVR: corev1.SchemeGroupVersion.WithResource("secrets"), Kind: "Secret", Namespaced: true}
	inCluster, isInCluster := k.place.(backup.InCluster)
	_, isDefaultDir := k.place.(backup.DefaultDir)
	chosenByCaller := !isInCluster && !isDefaultDir
	secretsInSecrets := isInCluster && k.subject.Resource.GVR == secrets.GVR
	if chosenByCaller || secretsInSecrets {
		return nil, nil
	}
	original, err := k.gatherer.MostProtection(ctx, k.subject)
	if err != nil || original == backup.Plain {
		return nil, err
	}
	resource := k.subject.Resource.String()
	if isDefaultDir {
		return []verdict.Finding{backup.Compare(resource, original, "files in the default folder", backup.Plain)}, nil
	}
	probe, err := inCluster.WriteProbe(ctx)
	if err != nil {
		return nil, err
	}
	copies, err := k.gatherer.LeastProtection(ctx, secrets, cache.NamespacedNameAsObjectName(probe))
	return []verdict.Finding{backup.Compare(resource, original, "Secrets", copies)}, err
}
