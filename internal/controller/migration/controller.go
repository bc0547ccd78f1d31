// Package migration runs svm.dev migrations: one for each resource at a time, oldest first.
package migration

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"
	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/controller/informer"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

const (
	storeIndex = "store"
	workers    = 4 // they only start runs and write short statuses
	// An informer that lags could restart an interrupted run in a hot loop.
	restartDelay = 100 * time.Millisecond
	// A shutdown fits in a Pod's default grace period of 30 s.
	drainTimeout = 12 * time.Second
	saveTimeout  = 5 * time.Second
)

// Engine is the part of migrator.Migrator that the controller uses.
type Engine interface {
	Migrate(context.Context, migrator.Request) (migrator.Status, error)
}

// Config holds a Controller's dependencies.
type Config struct {
	Client   Client
	Informer cache.SharedIndexInformer
	CRDs     crdinformers.CustomResourceDefinitionInformer
	Engine   Engine
	Events   record.EventRecorder
	// Secrets creates Secrets in Namespace, which hold the originals of objects that lose a value.
	Secrets   backup.Client
	Namespace string
	Clock     clock.WithDelayedExecution
}

// Controller is keyed by the resource to migrate, so requests for one resource run one at a time.
type Controller struct {
	engine         Engine
	secrets        backup.Client
	namespace      string
	store          store
	clock          clock.WithDelayedExecution
	informer       cache.SharedIndexInformer
	crds           crdinformers.CustomResourceDefinitionInformer
	queue          workqueue.TypedRateLimitingInterface[schema.GroupResource]
	running        sync.WaitGroup
	smallRunWrites *rate.Limiter

	mu   sync.Mutex
	runs map[schema.GroupResource]*run
	// ended has the migrations that are finished or gone, until the informer agrees.
	ended map[schema.GroupResource][]types.UID
}

// New returns a Controller. The caller starts the informers afterwards.
func New(config Config) (*Controller, error) {
	c := &Controller{
		engine:    config.Engine,
		secrets:   config.Secrets,
		namespace: config.Namespace,
		store:     store{client: config.Client, events: config.Events},
		clock:     config.Clock,
		informer:  config.Informer,
		crds:      config.CRDs,
		queue: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[schema.GroupResource](100*time.Millisecond, 30*time.Second),
			workqueue.TypedRateLimitingQueueConfig[schema.GroupResource]{Name: "migration"}),
		smallRunWrites: rate.NewLimiter(smallRunWriteRate, smallRunWriteBurst),
		runs:           map[schema.GroupResource]*run{},
		ended:          map[schema.GroupResource][]types.UID{},
	}
	indexErr := c.informer.AddIndexers(cache.Indexers{storeIndex: func(obj any) ([]string, error) {
		return []string{storeOf(obj.(*svmv1.StorageVersionMigration)).String()}, nil
	}})
	_, handlerErr := informer.Watch(c.informer, func(m *svmv1.StorageVersionMigration) { c.queue.Add(storeOf(m)) })
	_, crdErr := informer.Watch(c.crds.Informer(), func(crd *crdmodel.CRD) { c.queue.Add(schema.ParseGroupResource(crd.Name)) })
	if err := errors.Join(indexErr, handlerErr, crdErr); err != nil {
		return nil, fmt.Errorf("watching migrations: %w", err)
	}
	return c, nil
}

func storeOf(m *svmv1.StorageVersionMigration) schema.GroupResource {
	return catalog.Store(m.Spec.Resource.GroupResource())
}

// Run works until drain is closed, then lets the writes in flight finish and saves
// the checkpoints. When ctx ends, it writes nothing more.
func (c *Controller) Run(ctx context.Context, drain <-chan struct{}) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var syncing sync.WaitGroup
	select {
	case <-c.informer.HasSyncedChecker().Done():
		for range workers {
			syncing.Go(func() { c.work(ctx) })
		}
	case <-drain:
	case <-ctx.Done():
	}
	select {
	case <-drain:
	case <-ctx.Done():
	}

	stopSaving := c.clock.AfterFunc(drainTimeout+saveTimeout, cancel)
	defer stopSaving.Stop()
	stopDraining := c.clock.AfterFunc(drainTimeout, func() { c.eachRun(func(r *run) { r.abandon() }) })
	defer stopDraining.Stop()

	pause := func(r *run) { r.pause() }
	c.queue.ShutDown()
	c.eachRun(pause)
	syncing.Wait()
	c.eachRun(pause) // those that the last syncs started
	c.running.Wait()
}

func (c *Controller) work(ctx context.Context) {
	for {
		resource, shutDown := c.queue.Get()
		if shutDown || c.queue.ShuttingDown() {
			return
		}
		err := c.sync(ctx, resource)
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not update the migrations of a resource, will retry", "resource", resource)
			c.queue.AddRateLimited(resource)
		} else {
			c.queue.Forget(resource)
		}
		c.queue.Done(resource)
	}
}

func (c *Controller) eachRun(do func(*run)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.runs {
		do(r)
	}
}
