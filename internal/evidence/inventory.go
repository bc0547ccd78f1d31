package evidence

import (
	"context"
	"time"

	"k8s.io/client-go/metadata"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// Inventory counts what is stored, without writing. It calls starting before each resource.
func (g *Gatherer) Inventory(ctx context.Context, scope assurance.Scope, starting func(catalog.Resource)) (assurance.Inventory, error) {
	in := assurance.Inventory{Scope: scope, FromEtcd: g.etcd != nil}
	before, err := g.Scrape(ctx, time.Time{})
	if err != nil {
		return in, err
	}
	if in.FromEtcd { // Once, rather than after a timeout for each resource.
		if in.EtcdErr = g.checkEtcd(ctx, before.Conns[0].Metadata, false); in.EtcdErr != nil {
			return in, ctx.Err()
		}
	}
	var dirs []string
	for _, s := range scope.Subjects {
		starting(s.Resource)
		counted, dir := assurance.Counted{Observation: assurance.Observation{Subject: s, State: before.State}}, ""
		switch o, err := g.observe(ctx, s, time.Time{}); {
		case err != nil:
			counted.Err = err
		case in.FromEtcd:
			counted.Observation = o.Observation
			counted.Count, dir, counted.Err = g.countInEtcd(ctx, o)
		default:
			counted.Observation = o.Observation
			counted.Count, counted.Err = countThroughAPI(ctx, o.scrape, s, o.Target())
		}
		in.Resources, dirs = append(in.Resources, counted), append(dirs, dir)
	}
	after, err := g.Scrape(ctx, g.clock.Now())
	if err != nil {
		return in, err
	}
	in.Before, in.After = before.State, after.State
	if in.FromEtcd && scope.AboutKeys() {
		in.Elsewhere, in.ElsewhereErr = g.encryptedOutside(ctx, after.Conns[0].Metadata, dirs)
	}
	return in, ctx.Err()
}

// encryptedOutside returns whole etcd keys, as etcdctl takes them.
func (g *Gatherer) encryptedOutside(ctx context.Context, api metadata.Interface, dirs []string) (map[encryption.Key][]string, error) {
	if err := g.checkEtcd(ctx, api, true); err != nil {
		return nil, err
	}
	found, err := storage.EncryptedOutside(ctx, g.etcd, dirs)
	for _, paths := range found {
		for i := range paths {
			paths[i] = g.etcd.Prefix() + paths[i]
		}
	}
	return found, err
}
