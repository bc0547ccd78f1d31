package preflight

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/crd"
)

// Stored is the state of one CRD's objects.
type Stored struct {
	Name           string       `json:"name"`
	StorageVersion string       `json:"storageVersion"`
	OldVersions    []string     `json:"oldStoredVersions,omitempty"`
	Objects        int          `json:"objects"`
	OldManagers    []OldManager `json:"oldManagers,omitempty"`
	Error          string       `json:"error,omitempty"` // Why the objects could not be listed.

	crd definition
}

// OldManager is a field manager whose last write used a version older than the storage version, or no longer served.
type OldManager struct {
	Manager string `json:"manager"`
	Version string `json:"version"`
	Objects int    `json:"objects"`
	Removed bool   `json:"removed,omitempty"` // The CRD no longer has the version, so applies to these objects fail.
}

// Resource returns the CRD's resource, without a version.
func (s Stored) Resource() schema.GroupVersionResource { return s.crd.resource("") }

// Namespaced reports whether the objects are in namespaces.
func (s Stored) Namespaced() bool { return s.crd.Spec.Scope == apiextensionsv1.NamespaceScoped }

// NeedsMigration reports whether objects may be stored in an old version, or name a version that is gone.
func (s Stored) NeedsMigration() bool {
	return len(s.OldVersions) > 0 || slices.ContainsFunc(s.OldManagers, func(m OldManager) bool { return m.Removed })
}

// Definition reports whether a CRD defines the resource, and whether it lists old stored versions.
// Where CRDs cannot be read, it goes by the name of the group.
func (c *Cluster) Definition(ctx context.Context, resource schema.GroupResource) (exists, untrimmed bool) {
	if !strings.Contains(resource.Group, ".") {
		return false, false
	}
	crd, err := c.crds.Get(ctx, resource.String(), metav1.GetOptions{})
	if err != nil {
		return !apierrors.IsNotFound(err) && !apihelpers.IsProtectedCommunityGroup(resource.Group), false
	}
	return true, len(crd.Status.StoredVersions) > 1
}

// Resources returns the resource of every CRD, including those that serve no version and so are not in discovery.
func (c *Cluster) Resources(ctx context.Context) ([]schema.GroupResource, error) {
	var resources []schema.GroupResource
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.metadata.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")).List(ctx, options)
	}
	err := each(ctx, list, func(crd *metav1.PartialObjectMetadata) {
		resources = append(resources, schema.ParseGroupResource(crd.Name))
	})
	return resources, err
}

// Survey returns the state of every CRD, by name. Of the objects, it reads only metadata.
func (c *Cluster) Survey(ctx context.Context) ([]Stored, error) {
	var all []Stored
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.crds.List(ctx, options)
	}
	err := each(ctx, list, func(item *apiextensionsv1.CustomResourceDefinition) {
		item = item.DeepCopy()
		crd.Strip(item)
		all = append(all, Stored{Name: item.Name, StorageVersion: crd.StorageVersion(item), OldVersions: crd.OldStoredVersions(item), crd: definition{item}})
	})
	if err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(concurrentLists)
	for i := range all {
		group.Go(func() error {
			if err := c.count(ctx, &all[i]); err != nil {
				all[i].Error = apierror.Message(err)
			}
			return ctx.Err()
		})
	}
	return all, group.Wait()
}

func (c *Cluster) count(ctx context.Context, stored *Stored) error {
	crd := stored.crd
	if crd.readVersion() == "" {
		return errNotServed
	}
	objects := map[OldManager]int{}
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.metadata.Resource(crd.resource(crd.readVersion())).List(ctx, options)
	}
	err := each(ctx, list, func(object *metav1.PartialObjectMetadata) {
		stored.Objects++
		seen := map[OldManager]bool{}
		for _, entry := range object.ManagedFields {
			name := versionOf(entry)
			manager := OldManager{Manager: entry.Manager, Version: name, Removed: !crd.has(name)}
			if old := !crd.serves(name) || version.CompareKubeAwareVersionStrings(name, crd.storage()) < 0; old && !seen[manager] {
				seen[manager] = true
				objects[manager]++
			}
		}
	})
	for manager, count := range objects {
		manager.Objects = count
		stored.OldManagers = append(stored.OldManagers, manager)
	}
	slices.SortFunc(stored.OldManagers, func(a, b OldManager) int {
		return cmp.Or(cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Version, b.Version))
	})
	return err
}
