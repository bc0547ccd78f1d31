package evidence

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// decoder knows the names of the keys that are expected, or that the servers have used. The file may be nil.
func (g *Gatherer) decoder(state apiservers.State, file *keyconfig.Config, subjects ...assurance.Subject) etcd.Decoder {
	names := sets.New(state.KeyNames()...)
	for _, s := range subjects {
		names.Insert(s.Expect.Key().Name)
	}
	return etcd.Decoder{KeyNames: names.UnsortedList(), File: file, Prefix: g.etcd.Prefix()}
}

func (g *Gatherer) finder(scrape *apiservers.Scrape, file *keyconfig.Config) etcdFinder {
	return etcdFinder{Gatherer: g, api: scrape.Conns[0].Metadata, file: file}
}

// CheckEtcd returns an error unless etcd is shown to be this cluster's. The file may be nil.
func (g *Gatherer) CheckEtcd(ctx context.Context, scrape *apiservers.Scrape, file *keyconfig.Config) error {
	_, err := g.finder(scrape, file).identify(ctx)
	return err
}

// Locate returns an error unless a resource is empty, or is found in etcd. The file may be nil.
func (g *Gatherer) Locate(ctx context.Context, scrape *apiservers.Scrape, resource catalog.Resource, file *keyconfig.Config) error {
	_, err := g.finder(scrape, file).locate(ctx, assurance.Subject{Resource: resource})
	return err
}

// countInEtcd judges every stored object. It also returns the directory that it read.
func (g *Gatherer) countInEtcd(ctx context.Context, o *observed, file *keyconfig.Config, target etcd.Target) (etcd.Count, string, error) {
	count := newCount(o.Subject)
	dir, err := g.scanObjects(ctx, o, file, func(object etcd.Object) { count.Add(object.Name, object.Form, target) })
	return count, dir, err
}

// scanObjects looks into etcd even if the API lists no objects. It trusts an empty scan only then.
func (g *Gatherer) scanObjects(ctx context.Context, o *observed, file *keyconfig.Config, each func(etcd.Object)) (string, error) {
	resource := o.Resource.GVR.GroupResource()
	for attempt := 0; ; attempt++ {
		located, err := g.finder(o.scrape, file).locate(ctx, o.Subject)
		if err != nil {
			return "", err
		}
		dir := cmp.Or(located, etcd.Directories(resource)[0])
		found := false
		decoder := g.decoder(o.State, file, o.Subject)
		err = decoder.ScanObjects(ctx, g.etcd, resource, dir, o.Resource.Scopes(o.Namespaces), func(object etcd.Object) {
			found = true
			each(object)
		})
		switch {
		case err != nil:
			return "", err
		case found || located == "":
			return dir, nil
		case attempt > 0: // The first time, its last object may just have been deleted.
			return "", fmt.Errorf("a scan of %s%s in etcd is empty, although an object is known to be there", g.etcd.Prefix(), dir)
		}
	}
}

// StoredJSON returns a custom resource's bytes in etcd. It is nil unless they are JSON, and of just this uid and resourceVersion.
func (g *Gatherer) StoredJSON(
	ctx context.Context, resource schema.GroupResource, key string, uid types.UID, resourceVersion string,
) ([]byte, error) {
	if g.etcd == nil {
		return nil, nil
	}
	stored, err := g.etcd.At(ctx, etcd.Directories(resource)[0]+key, 0)
	if stored == nil {
		return nil, err
	}
	isJSON := bytes.HasPrefix(stored.Data, []byte("{"))
	sameRevision := strconv.FormatInt(stored.Revision, 10) == resourceVersion
	if !isJSON || !sameRevision || !bytes.Contains(stored.Data, []byte(uid)) {
		return nil, err
	}
	return stored.Data, nil
}
