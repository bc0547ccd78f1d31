package mirror

import (
	"context"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/controller/informer"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
)

// firstLookDelay is short because discovery trails a new CRD only slightly.
const firstLookDelay = 250 * time.Millisecond

// Config is what a Controller works with. The caller runs the informers.
type Config struct {
	API     API
	Options Options
	Catalog *catalog.Catalog
	// Foreign reads the API's requests and writes their status. Client creates and deletes their migrations.
	Foreign    dynamic.Interface
	Client     *svmclient.Client
	Migrations cache.SharedIndexInformer
	CRDs       crdinformers.CustomResourceDefinitionInformer
	Clock      clock.Clock
}

// Controller serves one foreign API.
type Controller struct{ Config }

// New returns a controller.
func New(config Config) *Controller {
	config.CRDs.Informer() // A factory starts only the informers that were asked for.
	return &Controller{Config: config}
}

// Run serves the API whenever the cluster has it, until ctx ends.
func (c *Controller) Run(ctx context.Context) error {
	crdChanged := make(chan struct{}, 1)
	stop, err := informer.Watch(c.CRDs.Informer(), func(crd *apiextensionsv1.CustomResourceDefinition) {
		if crd.Name == c.API.resource().String() {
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
	if !cache.WaitForCacheSync(ctx.Done(), c.Migrations.HasSynced, c.CRDs.Informer().HasSynced) {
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
	for delay := firstLookDelay; ; delay = min(2*delay, c.Options.DiscoveryPeriod) {
		select {
		case <-ctx.Done():
			return schema.GroupVersionResource{}, false
		case <-crdChanged:
			delay = firstLookDelay
		case <-c.Clock.After(delay):
		}
		served, err := c.lookUp(ctx)
		if err == nil {
			return served.GVR, true
		}
		if !announced {
			announced = true
			logger.Info("Waiting for the API to be served", "api", c.API.group, "cause", err.Error())
		}
	}
}

func (c *Controller) lookUp(ctx context.Context) (catalog.Resource, error) {
	if c.API.legacy { // Without its CRD, there is no need to ask the server.
		if _, err := c.CRDs.Lister().Get(c.API.resource().String()); err != nil {
			return catalog.Resource{}, err
		}
	}
	return c.Catalog.Lookup(ctx, c.API.resource().WithVersion(""))
}
