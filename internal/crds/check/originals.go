package check

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

// Save keeps an original. It is called concurrently.
type Save func(context.Context, backup.Original) error

// savesAtOnce is high because each waits for the disk.
const savesAtOnce = 16

func original(resource schema.GroupResource, item *unstructured.Unstructured) backup.Original {
	return backup.Original{
		Resource: resource.WithVersion(simulate.VersionOf(item)),
		Name:     cache.MetaObjectToName(item).AsNamespacedName(),
		JSON:     asJSON(item),
	}
}

// SaveObjects saves each object of a CRD as its ReadVersion shows it, and in every other form that shows something else.
// reader may be nil.
func (c *Cluster) SaveObjects(ctx context.Context, live *crdmodel.CRD, reader etcd.Reader, save Save) error {
	crd := crdmodel.From(live)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(savesAtOnce)
	err := readObjects(ctx, c.sources(crd, reader), func(object simulate.Object) {
		shown := object[crd.ReadVersion()]
		for _, key := range slices.Sorted(maps.Keys(object)) {
			item := object[key]
			encrypted := simulate.VersionOf(item) == ""
			redundant := item != shown && reflect.DeepEqual(simulate.Body(item), simulate.Body(shown))
			if encrypted || redundant {
				continue
			}
			group.Go(func() error { return save(ctx, original(crd.Resource("").GroupResource(), item)) })
		}
	})
	return cmp.Or(group.Wait(), err)
}

// SaveReadable is SaveObjects for a CRD whose lists fail. The plan has named what this cannot reach.
func (c *Cluster) SaveReadable(ctx context.Context, live *crdmodel.CRD, reader etcd.Reader, save Save) error {
	crd := crdmodel.From(live)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(savesAtOnce)
	_, err := c.salvage(ctx, crd, reader, func(item *unstructured.Unstructured) {
		group.Go(func() error { return save(ctx, original(crd.Resource("").GroupResource(), item)) })
	})
	return cmp.Or(group.Wait(), err)
}
