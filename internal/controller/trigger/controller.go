// Package trigger creates a migration whenever a storage version or an encryption key changes.
package trigger

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/uuid"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/controller/derived"
	"github.com/svm-controller/svm-controller/internal/controller/informer"
	"github.com/svm-controller/svm-controller/internal/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Name is the name that --controllers takes.
const Name = "auto-trigger-controller"

// batchPeriod gathers a burst of events into one write of the record.
const batchPeriod = 500 * time.Millisecond

// Controller keeps a cluster migrated.
type Controller struct {
	options    Options
	catalog    *catalog.Catalog
	servers    *apiservers.Pool
	configMaps corev1client.ConfigMapInterface
	client     *svmclient.Client
	migrations cache.SharedIndexInformer
	crds       crdinformers.CustomResourceDefinitionInformer
	clock      clock.WithTicker
	// latest is nil until the first poll.
	latest atomic.Pointer[polled]
}

// New returns a trigger that keeps its record in namespace. The caller starts the informers.
func New(options *Options, namespace string, config *rest.Config, migrations cache.SharedIndexInformer,
	crds crdinformers.CustomResourceDefinitionInformer, clock clock.WithTicker,
) (*Controller, error) {
	discovery, catalogErr := catalog.New(config)
	core, coreErr := corev1client.NewForConfig(config)
	client, clientErr := svmclient.New(config)
	if err := errors.Join(catalogErr, coreErr, clientErr); err != nil {
		return nil, err
	}
	crds.Informer() // A factory starts only the informers that were asked for.
	return &Controller{
		options: *options, catalog: discovery, servers: apiservers.NewPool(config, clock), configMaps: core.ConfigMaps(namespace),
		client: client, migrations: migrations, crds: crds, clock: clock,
	}, nil
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) error {
	// The queue has one key, because every pass decides for the whole cluster.
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, time.Minute),
		workqueue.TypedRateLimitingQueueConfig[string]{Clock: c.clock})
	defer queue.ShutDown()
	context.AfterFunc(ctx, queue.ShutDown)
	wake := func() { queue.AddAfter(recordName, batchPeriod) }

	stopCRDs, err := informer.Watch(c.crds.Informer(), func(*apiextensionsv1.CustomResourceDefinition) { wake() })
	if err != nil {
		return err
	}
	defer stopCRDs()
	stopMigrations, err := informer.Watch(c.migrations, func(migration *svmv1.StorageVersionMigration) {
		if isOwn(migration) {
			wake()
		}
	})
	if err != nil {
		return err
	}
	defer stopMigrations()
	if !cache.WaitForCacheSync(ctx.Done(), c.migrations.HasSynced, c.crds.Informer().HasSynced) {
		return nil
	}

	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { c.keepPolling(ctx, wake) })
	for key, done := queue.Get(); !done; key, done = queue.Get() {
		wakeAt, err := c.pass(ctx)
		if err == nil {
			queue.Forget(key)
		} else if ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not bring automatic migrations up to date, and will try again")
			queue.AddRateLimited(key)
		}
		if !wakeAt.IsZero() {
			queue.AddAfter(key, wakeAt.Sub(c.clock.Now()))
		}
		queue.Done(key)
	}
	return nil
}

// pass gathers, decides and acts.
func (c *Controller) pass(ctx context.Context) (wakeAt time.Time, err error) {
	latest := c.latest.Load()
	if latest == nil {
		return time.Time{}, nil
	}
	seen, err := c.gather(*latest)
	if err != nil {
		return time.Time{}, err
	}
	var next plan
	if err := updateRecord(ctx, c.configMaps, func(current record) record {
		next = decide(current, seen, &c.options)
		return next.record
	}); err != nil {
		return time.Time{}, err
	}
	var problems []error
	for _, migration := range next.delete {
		problems = append(problems, derived.Delete(ctx, c.client, migration))
	}
	for _, migration := range next.create {
		problems = append(problems, derived.Create(ctx, c.client, migration))
	}
	return next.wakeAt, errors.Join(problems...)
}

func (c *Controller) gather(latest polled) (facts, error) {
	seen := facts{
		now: c.clock.Now(), nonce: string(uuid.NewUUID()), polled: latest,
		crds: map[string]crdFacts{}, migrations: map[string]*svmv1.StorageVersionMigration{},
	}
	for _, migration := range derived.CreatedBy(c.migrations.GetStore(), Name) {
		if isOwn(migration) {
			seen.migrations[migration.Name] = migration
		}
	}
	crds, err := c.crds.Lister().List(labels.Everything())
	for _, crd := range crds {
		seen.crds[crd.Name] = factsOf(crd)
	}
	return seen, err
}
