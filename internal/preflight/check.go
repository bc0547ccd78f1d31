package preflight

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/internal/manifests"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// Options say what to check, and what may be asked besides the API server.
type Options struct {
	CRDs []manifests.CRD
	Etcd storage.EtcdConfig
	// CallWebhook allows sending objects to the conversion webhooks that CRDs name.
	CallWebhook bool
}

// Run returns, for each CRD, what would go wrong if it were applied.
func Run(ctx context.Context, config *rest.Config, options Options) ([]Report, error) {
	cluster, err := New(config)
	if err != nil {
		return nil, err
	}
	etcd, err := storage.OpenEtcd(options.Etcd)
	if err != nil {
		return nil, err
	}
	if etcd != nil {
		defer func() { _ = etcd.Close() }()
	}
	return concurrently(ctx, options.CRDs, func(manifest manifests.CRD) (Report, error) {
		live, err := cluster.crds.Get(ctx, manifest.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			live = nil
		} else if err != nil {
			return Report{}, err
		}
		f := facts{manifest: manifest, installed: live != nil}
		f.refusals = validateCRD(ctx, manifest.CustomResourceDefinition, live)
		if f.installed && !slices.ContainsFunc(f.refusals, isMistake) {
			change := crd.Compare(crd.WithSchemas(live), crd.WithSchemas(manifest.CustomResourceDefinition))
			var webhook converter
			if options.CallWebhook && change.Next.ConvertsByWebhook() {
				webhook = callWebhook(config, change)
			}
			f.objects = newInspection(change, webhook)
			f.objects.countOnly = len(f.refusals) > 0 || len(change.Shared) == 0
			cluster.inspect(ctx, f.objects, etcd)
		}
		return judge(f), nil
	})
}

// inspect hands every object to an inspection.
func (c *Cluster) inspect(ctx context.Context, in *inspection, etcd *storage.Etcd) {
	sources := c.sources(in.change.Live, etcd)
	if version := in.change.Next.Storage().Name; in.needsWayBack() {
		sources[writtenBack] = c.writtenBackSource(in.change.Live.Resource(version), sources[version])
	}
	in.finish(readObjects(ctx, sources, func(o object) { in.add(ctx, o) }))
}
