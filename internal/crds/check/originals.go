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
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

// Save keeps an original. It is called concurrently.
type Save func(context.Context, backup.Original) error

// savesAtOnce is high because each waits for the disk.
const savesAtOnce = 16

func original(resource schema.GroupResource, item *unstructured.Unstructured) backup.Original {
	return backup.Original{Resource: resource.WithVersion(versionOf(item)), Name: cache.MetaObjectToName(item).AsNamespacedName(), JSON: asJSON(item)}
}

// SaveObjects saves each object of a CRD as its ReadVersion shows it, and in every other form that shows something else. etcd may be nil.
func (c *Cluster) SaveObjects(ctx context.Context, live *CRD, reader etcd.Reader, save Save) error {
	d := crdmodel.From(live)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(savesAtOnce)
	err := readObjects(ctx, c.sources(d, reader), func(o object) {
		shown := o[d.ReadVersion()]
		for _, key := range slices.Sorted(maps.Keys(o)) {
			item := o[key]
			if versionOf(item) == "" || item != shown && reflect.DeepEqual(body(item), body(shown)) {
				continue
			}
			group.Go(func() error { return save(ctx, original(d.Resource("").GroupResource(), item)) })
		}
	})
	return cmp.Or(group.Wait(), err)
}

// SaveReadable is SaveObjects for a CRD whose lists fail. The plan has named what this cannot reach.
func (c *Cluster) SaveReadable(ctx context.Context, live *CRD, reader etcd.Reader, save Save) error {
	d := crdmodel.From(live)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(savesAtOnce)
	_, err := c.salvage(ctx, d, reader, func(item *unstructured.Unstructured) {
		group.Go(func() error { return save(ctx, original(d.Resource("").GroupResource(), item)) })
	})
	return cmp.Or(group.Wait(), err)
}
