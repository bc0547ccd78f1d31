// Package crdmigrator keeps an operator's own CRDs migrated. When one's storage version changes, it writes every object
// again and trims status.storedVersions, so that the next release can drop the old version.
//
// A Migrator is a Runnable of controller-runtime, which this package does not import:
//
//	m, err := crdmigrator.New(mgr.GetConfig(), crdmigrator.Options{CRDs: []string{"widgets.example.com"}})
//	if err != nil { return err }
//	return mgr.Add(m)
package crdmigrator

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// Migrator makes no request but its watches while every CRD is current.
type Migrator struct {
	options Options
	engine  *migrator.Migrator
	client  *apiextensionsclient.ApiextensionsV1Client
}

// New checks the options, and makes no request.
func New(config *rest.Config, o Options) (*Migrator, error) {
	if config == nil {
		return nil, errors.New("the rest.Config is nil")
	}
	o = o.withDefaults()
	if err := o.validate(); err != nil {
		return nil, err
	}
	engine, engineErr := migrator.New(config, *o.Engine)
	client, clientErr := apiextensionsclient.NewForConfig(config)
	if err := errors.Join(engineErr, clientErr); err != nil {
		return nil, err
	}
	return &Migrator{options: o, engine: engine, client: client}, nil
}

// NeedLeaderElection is true: two replicas would do no harm, but would do the work twice.
func (*Migrator) NeedLeaderElection() bool { return true }

// Start works until ctx ends. A failed migration is logged and tried again, and does not stop the operator. Call it once.
func (m *Migrator) Start(ctx context.Context) error {
	var followers sync.WaitGroup
	for _, name := range m.options.CRDs {
		followers.Go(func() {
			m.follow(klog.NewContext(ctx, klog.FromContext(ctx).WithName("crdmigrator").WithValues("crd", name)), name)
		})
	}
	followers.Wait()
	return m.engine.Close()
}

// follow watches one CRD by name, so that a role can be limited to it.
func (m *Migrator) follow(ctx context.Context, name string) {
	queue := workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](m.options.Backoff, m.options.MaxBackoff))
	context.AfterFunc(ctx, queue.ShutDown)
	tryNow := func() {
		queue.Forget(name)
		queue.Add(name)
	}
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, name)
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(m.client.RESTClient(), crdmodel.CRDResource().Resource, "", byName),
		ObjectType:    &crdmodel.CRD{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { tryNow() },
			UpdateFunc: func(before, after any) {
				if stateOf(before.(*crdmodel.CRD)) != stateOf(after.(*crdmodel.CRD)) {
					tryNow()
				}
			},
		},
	})
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { informer.RunWithContext(ctx) })

	var checkpoint string
	for key, done := queue.Get(); !done; key, done = queue.Get() {
		var err error
		if cached, installed, _ := store.GetByKey(name); installed && stateOf(cached.(*crdmodel.CRD)).needsMigration {
			checkpoint, err = m.migrate(ctx, name, checkpoint)
		}
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(nil, "Could not migrate the CRD, and will try again", "cause", apierror.Message(err))
			queue.AddRateLimited(key)
		}
		queue.Done(key)
	}
}

// state is all of a CRD whose change may end a failure, and so ends the backoff.
type state struct {
	uid            string
	generation     int64
	allowsPruning  bool
	needsMigration bool
}

func stateOf(crd *crdmodel.CRD) state {
	definition := crdmodel.From(crd)
	return state{
		uid:            string(crd.UID),
		generation:     crd.Generation,
		allowsPruning:  definition.AllowsPruning(),
		needsMigration: crdmodel.CanBeMigrated(crd) && len(definition.OldStoredVersions()) > 0,
	}
}

// migrate returns the checkpoint from which a retry visits only the objects that are left.
func (m *Migrator) migrate(ctx context.Context, name, checkpoint string) (string, error) {
	logger := klog.FromContext(ctx)
	// The cache may not have seen the last trim yet.
	live, err := m.client.CustomResourceDefinitions().Get(ctx, name, metav1.GetOptions{})
	if err != nil || !stateOf(live).needsMigration {
		return checkpoint, err
	}
	request := m.options.request(name)
	request.Checkpoint = checkpoint
	var shown migrator.Reason
	request.Progress = func(status migrator.Status) {
		if status.Reason != shown && status.Reason.Waiting() {
			logger.Info("The migration is waiting", "reason", status.Reason, "message", status.Message)
		}
		shown = status.Reason
	}
	status, err := m.engine.Migrate(ctx, request)
	if ctx.Err() != nil {
		return status.Checkpoint, ctx.Err()
	}
	err = explain(status, err)
	if err == nil {
		logger.Info("Migrated the CRD", "message", status.Message, "warnings", status.Warnings)
	}
	m.options.Finished(name, status, err)
	return status.Checkpoint, err
}

// explain takes a success that has not trimmed for a failure, since the next release would be refused.
func explain(status migrator.Status, err error) error {
	if err != nil && len(status.Failures) > 0 {
		first := status.Failures[0]
		return fmt.Errorf("%w. The first is %s: %s", err, strings.TrimPrefix(first.Namespace+"/"+first.Name, "/"), first.Message)
	}
	for _, finding := range status.Findings {
		if err == nil && finding.Reason == migrator.FindingOldVersionInUse {
			return fmt.Errorf("status.storedVersions was not trimmed: %s", finding.Message)
		}
	}
	return err
}
