package harness

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// SeedManager is the field manager of seeded objects.
const SeedManager = "seed"

const seedInFlight = 32

// Resources that most tests name.
var (
	Secrets    = corev1.SchemeGroupVersion.WithResource("secrets")
	Migrations = schema.GroupVersionResource{Group: "svm.dev", Version: "v1", Resource: "storageversionmigrations"}
)

// UniqueName returns prefix with a random ending that is valid in any Kubernetes name.
func UniqueName(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:8]) }

// Parallel calls do for 0 to n-1, inFlight at a time, and stops at the first error.
func Parallel(ctx context.Context, n, inFlight int, do func(ctx context.Context, i int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(inFlight)
	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return do(groupCtx, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// EnsureNamespace creates a namespace unless it exists.
func (c *Cluster) EnsureNamespace(ctx context.Context, name string) error {
	_, err := c.Kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return ignoreExists(err)
}

func ignoreExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// SecretName returns the name of the i-th seeded Secret. Names sort as their numbers do.
func SecretName(i int) string { return fmt.Sprintf("secret-%06d", i) }

// SeedSecrets creates a namespace and n Secrets in it, each with size random bytes.
func (c *Cluster) SeedSecrets(ctx context.Context, namespace string, n, size int) error {
	if err := c.EnsureNamespace(ctx, namespace); err != nil {
		return err
	}
	return Parallel(ctx, n, seedInFlight, func(ctx context.Context, i int) error {
		_, err := c.Kube.CoreV1().Secrets(namespace).Create(ctx, NewSecret(SecretName(i), size), metav1.CreateOptions{FieldManager: SeedManager})
		return err
	})
}

// NewSecret returns a Secret with size random bytes.
func NewSecret(name string, size int) *corev1.Secret {
	value := make([]byte, size)
	_, _ = rand.Read(value) // It never fails.
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"value": value}}
}

// Seed creates n objects of any resource, in namespaces that exist.
func (c *Cluster) Seed(ctx context.Context, resource schema.GroupVersionResource, n int, build func(i int) *unstructured.Unstructured) error {
	return Parallel(ctx, n, seedInFlight, func(ctx context.Context, i int) error {
		object := build(i)
		_, err := c.Dynamic.Resource(resource).Namespace(object.GetNamespace()).Create(ctx, object, metav1.CreateOptions{FieldManager: SeedManager})
		return err
	})
}

// Snapshot holds whole objects by "namespace/name", or by name where they have no namespace.
type Snapshot map[string]*unstructured.Unstructured

// Snapshot reads all objects of a resource.
func (c *Cluster) Snapshot(ctx context.Context, resource schema.GroupVersionResource) (Snapshot, error) {
	list, err := c.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	snapshot := Snapshot{}
	for _, object := range list.Items {
		snapshot[cache.MetaObjectToName(&object).String()] = &object
	}
	return snapshot, nil
}

// In returns the part of the snapshot that is in one namespace.
func (s Snapshot) In(namespace string) Snapshot {
	part := Snapshot{}
	for key, object := range s {
		if object.GetNamespace() == namespace {
			part[key] = object
		}
	}
	return part
}

// Diff describes every difference but those of resourceVersions. It is empty if there is none.
func (s Snapshot) Diff(after Snapshot) string {
	return cmp.Diff(s.withoutResourceVersions(), after.withoutResourceVersions())
}

func (s Snapshot) withoutResourceVersions() Snapshot {
	stripped := Snapshot{}
	for key, object := range s {
		stripped[key] = object.DeepCopy()
		stripped[key].SetResourceVersion("")
	}
	return stripped
}
