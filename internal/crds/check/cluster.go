package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
)

const pageSize = 250

var errNotServed = errors.New("the CRD serves no version")

// Cluster reads CRDs and their objects.
type Cluster struct {
	clients    *cluster.Clients
	references *references.Client
}

// NewCluster returns a reader that uses these clients.
func NewCluster(clients *cluster.Clients) *Cluster {
	return &Cluster{clients: clients, references: references.New(clients)}
}

// CRD reads one whole.
func (c *Cluster) CRD(ctx context.Context, name string) (*crdmodel.CRD, error) {
	return apierror.Retried(ctx, func() (*crdmodel.CRD, error) { return c.clients.CRDs.Get(ctx, name, metav1.GetOptions{}) })
}

// Definition reports whether a CRD defines the resource, and whether objects may be stored in old versions.
// Where CRDs cannot be read, it goes by the name of the group.
func (c *Cluster) Definition(ctx context.Context, resource schema.GroupResource) (exists, untrimmed bool) {
	if !strings.Contains(resource.Group, ".") {
		return false, false
	}
	found, err := c.clients.CRDs.Get(ctx, resource.String(), metav1.GetOptions{})
	if err != nil {
		return !apierrors.IsNotFound(err) && !apihelpers.IsProtectedCommunityGroup(resource.Group), false
	}
	return true, len(crdmodel.From(found).OldStoredVersions()) > 0
}

// WhyUnreachable explains a CRD that is missing from discovery, and must not pass for an absent one.
// It returns "" for any other resource.
func (c *Cluster) WhyUnreachable(ctx context.Context, resource schema.GroupResource) string {
	found, err := c.clients.CRDs.Get(ctx, resource.String(), metav1.GetOptions{})
	if err != nil {
		return ""
	}
	if !apihelpers.IsCRDConditionTrue(found, apiextensionsv1.Established) {
		why := "the CRD exists, but is not established"
		condition := apihelpers.FindCRDCondition(found, apiextensionsv1.Established)
		if condition != nil && condition.Message != "" {
			why += ": " + condition.Message
		}
		return why
	}
	if len(crdmodel.From(found).OldStoredVersions()) > 0 {
		return "the CRD has old stored versions, but serves no version through which to reach its objects"
	}
	return ""
}

// Resources returns the resource of every CRD, including those that serve no version and so are not in discovery.
func (c *Cluster) Resources(ctx context.Context) ([]schema.GroupResource, error) {
	var resources []schema.GroupResource
	err := c.eachMetadata(ctx, crdmodel.CRDResource(), func(item *metav1.PartialObjectMetadata) {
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

// eachMetadata visits the metadata of every object of a resource.
func (c *Cluster) eachMetadata(ctx context.Context, resource schema.GroupVersionResource, visit func(*metav1.PartialObjectMetadata)) error {
	return each(ctx, c.clients.Metadata.Resource(resource).List, visit)
}

type page interface {
	metav1.ListInterface
	runtime.Object
}

// each visits every item of a list, which bypasses the watch cache where the API server allows it.
func each[Page page, Item runtime.Object](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (Page, error), visit func(Item),
) error {
	visitItem := func(object runtime.Object) error {
		item, ok := object.(Item)
		if !ok {
			return fmt.Errorf("the list holds an unexpected %T", object)
		}
		visit(item)
		return ctx.Err()
	}
	pages := pager.Pager[Page]{List: list, First: pager.FromEtcd(pageSize)}
	for page, err := range pages.Pages(ctx) {
		if err != nil {
			return err
		}
		if err := meta.EachListItem(page, visitItem); err != nil {
			return err
		}
	}
	return nil
}
