package preflight

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/backup"
	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// SaveObjects saves each object of a CRD as its ReadVersion shows it, and in every other form that shows something else. etcd may be nil.
func (c *Cluster) SaveObjects(ctx context.Context, live *CRD, etcd *storage.Etcd, save func(context.Context, backup.Original) error) error {
	d := crd.From(live)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16) // Each waits for the disk.
	err := readObjects(ctx, c.sources(d, etcd), func(o object) {
		shown := o[d.ReadVersion()]
		for _, key := range slices.Sorted(maps.Keys(o)) {
			item := o[key]
			if versionOf(item) == "" || item != shown && reflect.DeepEqual(body(item), body(shown)) {
				continue
			}
			group.Go(func() error {
				return save(ctx, backup.Original{Resource: d.Resource(versionOf(item)), Name: cache.MetaObjectToName(item).AsNamespacedName(), JSON: asJSON(item)})
			})
		}
	})
	if failure := group.Wait(); failure != nil {
		return failure
	}
	return err
}
