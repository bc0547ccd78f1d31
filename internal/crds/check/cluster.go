package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/pager"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
)

const pageSize = 250

var errNotServed = errors.New("the CRD serves no version")

// Cluster reads CRDs and their objects. It judges nothing.
type Cluster struct {
	clients    *cluster.Clients
	crds       apiextensionsclient.CustomResourceDefinitionInterface
	objects    dynamic.Interface
	metadata   metadata.Interface
	references *references.Client
}

// NewCluster returns a reader that uses these clients.
func NewCluster(clients *cluster.Clients) *Cluster {
	return &Cluster{clients: clients, crds: clients.CRDs, objects: clients.Dynamic, metadata: clients.Metadata, references: references.New(clients)}
}

// New is NewCluster.
func New(clients *cluster.Clients) (*Cluster, error) { return NewCluster(clients), nil }

// Status returns the state of the named CRDs, or of all. Of the objects, it reads only metadata.
func (c *Cluster) Status(ctx context.Context, names ...string) ([]Stored, error) {
	var all []*crdmodel.Definition
	if err := each(ctx, c.crds.List, func(item *apiextensionsv1.CustomResourceDefinition) {
		telling := slices.DeleteFunc(item.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Subresource == "" && entry.Manager != writer.FieldManager
		})
		crdmodel.Strip(item)
		if item.ManagedFields = telling; len(names) == 0 || slices.Contains(names, item.Name) {
			all = append(all, crdmodel.From(item))
		}
	}); err != nil {
		return nil, err
	}
	return concurrently(ctx, all, func(d *crdmodel.Definition) (Stored, error) {
		objects, managers, err := 0, objectsByManager{}, errNotServed
		if d.ReadVersion() != "" {
			err = each(ctx, c.metadata.Resource(d.Resource(d.ReadVersion())).List, func(object *metav1.PartialObjectMetadata) {
				objects++
				managers.add(object.ManagedFields)
			})
		}
		stored := judgeStored(d, objects, managers)
		if err != nil {
			stored.Error, stored.LostVersion, stored.noWebhook = apierror.Message(err), lostVersion(err), isWebhookGone(err)
		}
		return stored, nil
	})
}

// Definition reports whether a CRD defines the resource, and whether objects may be stored in old versions.
// Where CRDs cannot be read, it goes by the name of the group.
func (c *Cluster) Definition(ctx context.Context, resource schema.GroupResource) (exists, untrimmed bool) {
	if !strings.Contains(resource.Group, ".") {
		return false, false
	}
	found, err := c.crds.Get(ctx, resource.String(), metav1.GetOptions{})
	if err != nil {
		return !apierrors.IsNotFound(err) && !apihelpers.IsProtectedCommunityGroup(resource.Group), false
	}
	return true, len(crdmodel.From(found).OldStoredVersions()) > 0
}

// WhyUnreachable explains a CRD that is missing from discovery, and must not pass for an absent one. It returns "" for any other resource.
func (c *Cluster) WhyUnreachable(ctx context.Context, resource schema.GroupResource) string {
	found, err := c.crds.Get(ctx, resource.String(), metav1.GetOptions{})
	switch {
	case err != nil:
	case !apihelpers.IsCRDConditionTrue(found, apiextensionsv1.Established):
		condition := cmp.Or(apihelpers.FindCRDCondition(found, apiextensionsv1.Established), &apiextensionsv1.CustomResourceDefinitionCondition{})
		return strings.TrimSuffix("the CRD exists, but is not established: "+condition.Message, ": ")
	case len(crdmodel.From(found).OldStoredVersions()) > 0:
		return "the CRD has old stored versions, but serves no version through which to reach its objects"
	}
	return ""
}

// Resources returns the resource of every CRD, including those that serve no version and so are not in discovery.
func (c *Cluster) Resources(ctx context.Context) (resources []schema.GroupResource, err error) {
	crds := c.metadata.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"))
	err = each(ctx, crds.List, func(item *metav1.PartialObjectMetadata) {
		resources = append(resources, schema.ParseGroupResource(item.Name))
	})
	return resources, err
}

// concurrently returns what read makes of each item, in the items' order.
func concurrently[Item, Result any](ctx context.Context, items []Item, read func(Item) (Result, error)) ([]Result, error) {
	const atOnce = 8
	results := make([]Result, len(items))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, item := range items {
		group.Go(func() (err error) {
			if ctx.Err() == nil {
				results[i], err = read(item)
			}
			return cmp.Or(err, ctx.Err())
		})
	}
	return results, group.Wait()
}

// each visits every item of a list, read in pages.
func each[List, Item runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), visit func(Item)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return apierror.Retried(ctx, func() (List, error) { return list(ctx, options) })
	})
	pages.PageSize, pages.PageBufferSize = pageSize, 1
	return pages.EachListItem(ctx, metav1.ListOptions{Continue: metaclient.FirstPageToken()}, func(object runtime.Object) error {
		item, ok := object.(Item)
		if !ok {
			return fmt.Errorf("the list holds an unexpected %T", object)
		}
		visit(item)
		return nil
	})
}
