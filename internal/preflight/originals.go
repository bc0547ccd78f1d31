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

// MigrationLosses names the fields that a migration under a CRD would drop, and those that it may: only its webhook can tell.
func (c *Cluster) MigrationLosses(ctx context.Context, live *CRD, etcd *storage.Etcd) (certain, possible []string, _ error) {
	d, problems := newRelease(crd.WithSchemas(live), nil), objectsByProblem{}
	err := readObjects(ctx, c.sources(d.Definition, etcd), func(o object) {
		var found []problem
		for _, form := range storedForms(d, o, true) {
			if form.content != nil {
				lost, _ := d.replaying(o).lost(ctx, form.content, d.Storage().Name) // The migration refuses what it cannot see.
				for _, name := range lost.names() {
					found = append(found, lossInMigration(name, d.Storage().Name, d.ConvertsByWebhook()))
				}
			}
		}
		problems.add(cache.MetaObjectToName(o[d.ReadVersion()]).String(), found)
	})
	possible, certain = sortOut(problems)
	return certain, possible, err
}
