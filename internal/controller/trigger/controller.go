// Package trigger creates a migration whenever a storage version or an encryption key changes.
package trigger

import (
	"context"
	"errors"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/uuid"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/controller/derived"
	"github.com/svm-controller/svm-controller/internal/controller/informer"
	"github.com/svm-controller/svm-controller/internal/controller/namequeue"
	"github.com/svm-controller/svm-controller/internal/controller/poller"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Name is the name that --controllers takes.
const Name = "auto-trigger-controller"

// batchPeriod gathers a burst of events into one write of the record.
const batchPeriod = 500 * time.Millisecond

// Config is what a Controller works with. The caller runs the informers and the poller.
type Config struct {
	Options Options
	// Mutation is the policy of the migrations that it creates.
	Mutation svmv1.MutationPolicy
	// ConfigMaps are those of the namespace where the record is kept.
	ConfigMaps   corev1client.ConfigMapInterface
	Client       *svmclient.Client
	Migrations   cache.SharedIndexInformer
	CRDs         crdinformers.CustomResourceDefinitionInformer
	Poller       *poller.Poller
	KeyUsage     KeyUsageFunc
	GoneManagers GoneManagersFunc
	Clock        clock.WithTicker
}

// Controller keeps a cluster migrated.
type Controller struct {
	Config
	polls    <-chan struct{}
	keys     *keyChecks
	managers *managerScans
}

// New returns a trigger.
func New(config Config) *Controller {
	return &Controller{
		Config:   config,
		polls:    config.Poller.Subscribe(),
		managers: &managerScans{Config: config, scanned: map[string]string{}},
		keys:     newKeyChecks(config.KeyUsage, config.Clock, min(config.Options.PollPeriod, disagreementPeriod)),
	}
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) error {
	// The queue has one key, because every pass decides for the whole cluster.
	queue := namequeue.New(ctx, c.Clock, time.Second, time.Minute)
	defer queue.ShutDown()
	wake := func() { queue.AddAfter(recordName, batchPeriod) }

	stopCRDs, err := informer.Watch(c.CRDs.Informer(), func(*apiextensionsv1.CustomResourceDefinition) { wake() })
	if err != nil {
		return err
	}
	defer stopCRDs()
	stopMigrations, err := informer.Watch(c.Migrations, func(migration *svmv1.StorageVersionMigration) {
		if isOwn(migration) {
			wake()
		}
	})
	if err != nil {
		return err
	}
	defer stopMigrations()
	if !cache.WaitForCacheSync(ctx.Done(), c.Migrations.HasSynced, c.CRDs.Informer().HasSynced) {
		return nil
	}

	var background sync.WaitGroup
	defer background.Wait()
	defer c.keys.forget()
	background.Go(func() {
		if err := c.managers.run(ctx, wake); err != nil {
			klog.FromContext(ctx).Error(err, "Could not watch for versions that are removed")
		}
	})
	background.Go(func() {
		for {
			select {
			case <-c.polls:
			case <-c.keys.finished:
			case <-ctx.Done():
				return
			}
			wake()
		}
	})
	runPass := func(ctx context.Context, key string) error {
		wakeAt, err := c.pass(ctx)
		if !wakeAt.IsZero() {
			queue.AddAfter(key, wakeAt.Sub(c.Clock.Now()))
		}
		return err
	}
	queue.Work(ctx, runPass, func(_ string, err error) {
		klog.FromContext(ctx).Error(err, "Could not bring automatic migrations up to date, and will try again")
	})
	return nil
}

// pass gathers, decides and acts.
func (c *Controller) pass(ctx context.Context) (wakeAt time.Time, err error) {
	latest := c.Poller.Latest()
	if latest == nil {
		return time.Time{}, nil
	}
	seen, err := c.gather(polledIn(latest))
	if err != nil {
		return time.Time{}, err
	}
	var next plan
	err = updateRecord(ctx, c.ConfigMaps, func(current record) record {
		next = decide(current, seen, &c.Options)
		return next.record
	})
	if err != nil {
		return time.Time{}, err
	}
	c.managers.recorded(seen.goneManagers)
	if next.keysChanged {
		c.keys.forget()
	}
	c.keys.keepOnly(ctx, next.check)
	var problems []error
	for _, migration := range next.delete {
		problems = append(problems, derived.Delete(ctx, c.Client, migration))
	}
	for _, migration := range next.create {
		migration.Spec.Mutation = c.Mutation
		problems = append(problems, derived.Create(ctx, c.Client, migration))
	}
	return next.wakeAt, errors.Join(problems...)
}

func (c *Controller) gather(latest polled) (facts, error) {
	seen := facts{
		now:          c.Clock.Now(),
		nonce:        string(uuid.NewUUID()),
		polled:       latest,
		keyUsage:     c.keys.results(),
		goneManagers: c.managers.results(),
		crds:         map[string]crdFacts{},
		migrations:   map[string]*svmv1.StorageVersionMigration{},
	}
	for _, migration := range derived.CreatedBy(c.Migrations.GetStore(), Name) {
		if isOwn(migration) {
			seen.migrations[migration.Name] = migration
		}
	}
	crds, err := c.CRDs.Lister().List(labels.Everything())
	for _, crd := range crds {
		seen.crds[crd.Name] = factsOf(crd)
	}
	return seen, err
}
