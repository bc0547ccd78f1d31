package app

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions"
	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/controller/crdcondition"
	"github.com/svm-controller/svm-controller/internal/controller/dangling"
	"github.com/svm-controller/svm-controller/internal/controller/metrics"
	"github.com/svm-controller/svm-controller/internal/controller/migration"
	"github.com/svm-controller/svm-controller/internal/controller/mirror"
	"github.com/svm-controller/svm-controller/internal/controller/poller"
	"github.com/svm-controller/svm-controller/internal/controller/staleness"
	"github.com/svm-controller/svm-controller/internal/controller/trigger"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// manager holds the enabled controllers and what they share.
type manager struct {
	options *options
	clients *clients

	migrations cache.SharedIndexInformer
	crds       crdinformers.CustomResourceDefinitionInformer

	engine     *migrator.Migrator
	events     record.EventBroadcaster
	recorder   record.EventRecorder
	collectors []prometheus.Collector
	// poller runs only for the controllers that read it.
	poller *poller.Poller
	// Each of these is nil when it is off.
	migration *migration.Controller
	staleness *staleness.Controller

	// others have no work to save, so they stop as soon as a shutdown begins.
	others map[string]func(context.Context) error
}

func (o *options) newManager(config *rest.Config, clients *clients) (*manager, error) {
	engine, err := migrator.New(config, o.engine)
	if err != nil {
		return nil, fmt.Errorf("setting up the engine: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := svmv1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	informers := externalversions.NewSharedInformerFactoryWithOptions(clients.crds, 0, externalversions.WithTransform(stripCRD))
	m := &manager{
		options:    o,
		clients:    clients,
		migrations: svmclient.NewInformer(clients.status),
		crds:       informers.Apiextensions().V1().CustomResourceDefinitions(),
		engine:     engine,
		events:     record.NewBroadcaster(),
		others:     map[string]func(context.Context) error{},
	}
	m.events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: clients.events.Events("")})
	m.recorder = m.events.NewRecorder(scheme, corev1.EventSource{Component: program})
	m.poller = poller.New(clients.shared, o.trigger.PollPeriod, m.crds)
	if o.enabled(staleness.Name) || o.enabled(trigger.Name) {
		m.others["poller"] = m.poller.Run
	}
	for name, add := range map[string]func() error{
		migrationName:      m.addMigration,
		mirror.BuiltinName: func() error { return m.addMirror(mirror.BuiltinName, mirror.Builtin()) },
		mirror.LegacyName:  func() error { return m.addMirror(mirror.LegacyName, mirror.Legacy()) },
		trigger.Name:       m.addTrigger,
		crdcondition.Name:  m.addCRDCondition,
		staleness.Name:     m.addStaleness,
		dangling.Name:      m.addReferences,
	} {
		if !o.enabled(name) {
			continue
		}
		if err := add(); err != nil {
			return nil, fmt.Errorf("setting up %s: %w", name, err)
		}
	}
	if !o.enabled(mirror.BuiltinName) {
		m.others[mirror.BuiltinName] = func(ctx context.Context) error {
			mirror.LogBuiltinHint(ctx, clients.shared.Catalog)
			return nil
		}
	}
	return m, nil
}

func (m *manager) addCRDCondition() error {
	controller := crdcondition.Controller{
		Client:     m.clients.crds.ApiextensionsV1().CustomResourceDefinitions(),
		CRDs:       m.crds,
		Migrations: m.migrations,
		Clock:      clock.RealClock{},
	}
	m.others[crdcondition.Name] = controller.Run
	return nil
}

func (m *manager) addReferences() error {
	clients, err := cluster.NewClients(isolated(m.clients.shared.Config, referencesQPS), clock.RealClock{})
	if err != nil {
		return err
	}
	controller := dangling.New(dangling.Config{
		Clients:         clients,
		CRDs:            m.crds,
		Events:          m.recorder,
		BackupNamespace: m.options.backupNamespace,
		Backoff:         m.options.referencesBackoff,
		Clock:           clock.RealClock{},
	})
	m.collectors = append(m.collectors, metrics.NewReferences(controller.Report))
	m.others[dangling.Name] = func(ctx context.Context) error {
		defer clients.Close()
		return controller.Run(ctx)
	}
	return nil
}

func (m *manager) addMigration() error {
	var err error
	m.migration, err = migration.New(migration.Config{
		Client:    m.clients.status,
		Informer:  m.migrations,
		CRDs:      m.crds,
		Engine:    m.engine,
		Events:    m.recorder,
		Secrets:   m.clients.events,
		Namespace: m.options.backupNamespace,
		Clock:     clock.RealClock{},
	})
	return err
}

// addMirror gives each API clients of its own, so that a flood of requests to one does not slow the other.
func (m *manager) addMirror(name string, api mirror.API) error {
	foreign, foreignErr := dynamic.NewForConfig(m.clients.shared.Config)
	client, clientErr := svmclient.New(m.clients.shared.Config)
	if err := errors.Join(foreignErr, clientErr); err != nil {
		return err
	}
	options := *m.options.mirror
	options.Mutation = m.options.mutation
	controller := mirror.New(mirror.Config{
		API:        api,
		Options:    options,
		Catalog:    m.clients.shared.Catalog,
		Foreign:    foreign,
		Client:     client,
		Migrations: m.migrations,
		CRDs:       m.crds,
		Clock:      clock.RealClock{},
	})
	m.others[name] = controller.Run
	return nil
}

// addStaleness adds the controller behind the storage metrics.
func (m *manager) addStaleness() error {
	m.staleness = staleness.New(staleness.Config{
		ConfigMaps: m.records(),
		Migrations: m.migrations,
		CRDs:       m.crds,
		Poller:     m.poller,
		Clock:      clock.RealClock{},
	})
	m.collectors = append(m.collectors, metrics.NewStaleness(m.staleness.Report))
	m.others[staleness.Name] = m.staleness.Run
	return nil
}

func (m *manager) addTrigger() error {
	client, err := svmclient.New(m.clients.shared.Config)
	if err != nil {
		return err
	}
	controller := trigger.New(trigger.Config{
		Options:      *m.options.trigger,
		Mutation:     m.options.mutation,
		ConfigMaps:   m.records(),
		Client:       client,
		Migrations:   m.migrations,
		CRDs:         m.crds,
		Poller:       m.poller,
		KeyUsage:     m.keyUsage,
		GoneManagers: crdcheck.NewCluster(m.clients.shared).HasGoneManagers,
		Clock:        clock.RealClock{},
	})
	m.others[trigger.Name] = controller.Run
	return nil
}

// records returns the ConfigMaps in which controllers keep their state, beside the Lease.
func (m *manager) records() corev1client.ConfigMapInterface {
	return m.clients.shared.Core.ConfigMaps(m.options.election.ResourceNamespace)
}

// keyUsage counts for the trigger, and gives each result to the storage metrics too.
func (m *manager) keyUsage(ctx context.Context, resource schema.GroupResource) (migrator.KeyUsage, error) {
	usage, err := m.engine.KeyUsage(ctx, resource)
	if err == nil && m.staleness != nil {
		m.staleness.TakeKeyUsage(resource, usage)
	}
	return usage, err
}

func (m *manager) registerMetrics() error {
	state := metrics.NewMigrations(clock.RealClock{})
	_, err := m.migrations.AddEventHandler(state)
	for _, collector := range append(m.collectors, state, metrics.NewCRDs(m.crds.Informer().GetStore())) {
		err = errors.Join(err, legacyregistry.Registerer().Register(collector))
	}
	return err
}

// run works until drain is closed or a controller fails, and then winds down. When term ends, it stops at once.
func (m *manager) run(term context.Context, drain <-chan struct{}) error {
	if err := m.registerMetrics(); err != nil {
		return fmt.Errorf("setting up metrics: %w", err)
	}

	var informers sync.WaitGroup
	defer informers.Wait()
	term, stopInformers := context.WithCancel(term)
	defer stopInformers()
	informers.Go(func() { m.migrations.RunWithContext(term) })
	informers.Go(func() { m.crds.Informer().RunWithContext(term) })

	working, stop := context.WithCancel(term)
	defer stop()
	controllers, working := errgroup.WithContext(working)
	for name, run := range m.others {
		controllers.Go(func() error { return run(named(working, name)) })
	}
	if m.migration != nil {
		controllers.Go(func() error {
			m.migration.Run(named(term, migrationName), working.Done())
			return nil
		})
	}
	select {
	case <-drain:
		klog.FromContext(term).Info("Shutting down")
	case <-working.Done():
	}
	stop()
	return controllers.Wait()
}

func (m *manager) close(ctx context.Context) {
	m.events.Shutdown()
	if err := m.engine.Close(); err != nil {
		klog.FromContext(ctx).Error(err, "Could not close the engine's connections")
	}
}

func named(ctx context.Context, name string) context.Context {
	return klog.NewContext(ctx, klog.FromContext(ctx).WithName(name))
}

func stripCRD(obj any) (any, error) {
	if definition, ok := obj.(*apiextensionsv1.CustomResourceDefinition); ok {
		crdmodel.Strip(definition)
	}
	return obj, nil
}
