package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
)

const (
	// Label has the backup's ID on each of its Secrets.
	Label = "svm.dev/backup"
	// SecretType has the format's version.
	// The values of the key "objects", joined in the order of the Secrets' names, are one original to a line.
	SecretType corev1.SecretType = "svm.dev/backup-v1"

	// DefaultNamespace is in no manifest, so that no uninstall deletes it.
	DefaultNamespace = "svm-backups"
	dataKey          = "objects"
	probeName        = "svm-backup-probe"

	// chunkBytes is half of what a Secret may hold.
	chunkBytes = 512 << 10
	// gatherPeriod is how long an original waits for others to share its Secret.
	gatherPeriod = 100 * time.Millisecond
)

// Client is the part of client-go's client that Secrets uses.
type Client interface {
	corev1client.SecretsGetter
	corev1client.NamespacesGetter
}

// Secrets saves originals in immutable Secrets, which nothing owns and nothing deletes. It creates their namespace if need be.
type Secrets struct {
	Client      Client
	Namespace   string
	ID          string
	Annotations map[string]string
	Clock       clock.Clock

	mu   sync.Mutex
	open *batch
}

// batch is the originals that are saved together, by the caller that brought the first.
type batch struct {
	lines bytes.Buffer
	done  chan struct{}
	err   error
}

// Location says how to select the Secrets.
func (s *Secrets) Location() string {
	return fmt.Sprintf("Secrets in %s labelled %s=%s", s.Namespace, Label, s.ID)
}

// Save returns once the API server has stored the original.
func (s *Secrets) Save(ctx context.Context, o Original) error {
	// The line break comes first too, so that a batch that was cut short spoils no other.
	line := bytes.NewBufferString("\n")
	if json.Compact(line, o.JSON) != nil {
		return errors.New("the object is not JSON")
	}
	b, first := s.join(line.Bytes())
	if first {
		select {
		case <-s.Clock.After(gatherPeriod):
		case <-ctx.Done():
		}
		s.seal(b)
		b.err = s.create(ctx, append(b.lines.Bytes(), '\n'))
		close(b.done)
	}
	<-b.done
	return b.err
}

func (s *Secrets) join(line []byte) (b *batch, first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first = s.open == nil || s.open.lines.Len()+len(line) >= chunkBytes
	if first {
		s.open = &batch{done: make(chan struct{})}
	}
	s.open.lines.Write(line)
	return s.open, first
}

func (s *Secrets) seal(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == b {
		s.open = nil
	}
}

// create splits an object that is larger than a chunk.
func (s *Secrets) create(ctx context.Context, lines []byte) error {
	prefix := fmt.Sprintf("svm-backup-%.8s-%s", s.ID, rand.String(10))
	for i, chunk := range slices.Collect(slices.Chunk(lines, chunkBytes)) {
		err := s.createSecret(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Name:        fmt.Sprintf("%s-%02d", prefix, i),
				Labels:      map[string]string{Label: s.ID},
				Annotations: s.Annotations,
			},
			Type:      SecretType,
			Immutable: new(true),
			Data:      map[string][]byte{dataKey: chunk},
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Secrets) createSecret(ctx context.Context, secret *corev1.Secret) error {
	secrets := s.Client.Secrets(s.Namespace)
	created, err := secrets.Create(ctx, secret, metav1.CreateOptions{})
	if apierrors.IsNotFound(err) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
		_, err = s.Client.Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
		created, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	}
	// The webhook that makes a copy necessary may well match the copy too.
	if err == nil && !bytes.Equal(created.Data[dataKey], secret.Data[dataKey]) {
		message := fmt.Sprintf("admission changed the copy: exempt the namespace %s from mutating webhooks and policies", s.Namespace)
		return apierrors.NewBadRequest(message)
	}
	return err
}

// WriteProbe implements InCluster. Each call changes the one probe, so that it is stored under the present write key.
func (s *Secrets) WriteProbe(ctx context.Context) (types.NamespacedName, error) {
	err := s.createSecret(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: probeName}})
	if apierrors.IsAlreadyExists(err) {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"svm.dev/probe":%q}}}`, rand.String(10))
		_, err = s.Client.Secrets(s.Namespace).Patch(ctx, probeName, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return types.NamespacedName{Namespace: s.Namespace, Name: probeName}, err
}
