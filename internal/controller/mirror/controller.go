package mirror

import (
	"context"
	"errors"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/controller/informer"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
)

// firstLookDelay is short because discovery trails a new CRD only slightly.
const firstLookDelay = 250 * time.Millisecond

// Controller serves one foreign API.
type Controller struct {
	api        API
	options    Options
	catalog    *catalog.Catalog
	foreign    dynamic.Interface
	client     *svmclient.Client
	migrations cache.SharedIndexInformer
	crds       crdinformers.CustomResourceDefinitionInformer
	clock      clock.Clock
}

// New returns a controller for api. The caller starts the informers.
func New(api API, options *Options, config *rest.Config, migrations cache.SharedIndexInformer,
	crds crdinformers.CustomResourceDefinitionInformer, clock clock.Clock,
) (*Controller, error) {
	discovery, catalogErr := catalog.New(config)
	foreign, foreignErr := dynamic.NewForConfig(config)
	client, clientErr := svmclient.New(config)
	if err := errors.Join(catalogErr, foreignErr, clientErr); err != nil {
		return nil, err
	}
	crds.Informer() // A factory starts only the informers that were asked for.
	return &Controller{
		api: api, options: *options, catalog: discovery, foreign: foreign, client: client,
		migrations: migrations, crds: crds, clock: clock,
	}, nil
}

// Run serves the API whenever the cluster has it, until ctx ends.
func (c *Controller) Run(ctx context.Context) error {
	crdChanged := make(chan struct{}, 1)
	stop, err := informer.Watch(c.crds.Informer(), func(crd *apiextensionsv1.CustomResourceDefinition) {
		if crd.Name == c.api.resource().String() {
			select {
			case crdChanged <- struct{}{}:
			default:
			}
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	if !cache.WaitForCacheSync(ctx.Done(), c.migrations.HasSynced, c.crds.Informer().HasSynced) {
		return nil
	}
	for {
		served, found := c.awaitAPI(ctx, crdChanged)
		if !found {
			return nil
		}
		if err := c.serve(ctx, served); err != nil {
			return err
		}
	}
}

// awaitAPI returns the API's preferred version once it is served, or false when ctx ends.
func (c *Controller) awaitAPI(ctx context.Context, crdChanged <-chan struct{}) (schema.GroupVersionResource, bool) {
	logger := klog.FromContext(ctx)
	announced := false
	for delay := firstLookDelay; ; delay = min(2*delay, c.options.DiscoveryPeriod) {
		select {
		case <-ctx.Done():
			return schema.GroupVersionResource{}, false
		case <-crdChanged:
			delay = firstLookDelay
		case <-c.clock.After(delay):
		}
		served, err := c.lookUp(ctx)
		if err == nil {
			return served.GVR, true
		}
		if !announced {
			announced = true
			logger.Info("Waiting for the API to be served", "api", c.api.group, "cause", err.Error())
		}
	}
}

func (c *Controller) lookUp(ctx context.Context) (catalog.Resource, error) {
	if c.api.legacy { // Without its CRD, there is no need to ask the server.
		if _, err := c.crds.Lister().Get(c.api.resource().String()); err != nil {
			return catalog.Resource{}, err
		}
	}
	return c.catalog.Lookup(ctx, c.api.resource().WithVersion(""))
}
