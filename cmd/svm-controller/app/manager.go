package app

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	"k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions"
	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/controller/crdcondition"
	"github.com/svm-controller/svm-controller/internal/controller/metrics"
	"github.com/svm-controller/svm-controller/internal/controller/migration"
	"github.com/svm-controller/svm-controller/internal/controller/mirror"
	"github.com/svm-controller/svm-controller/internal/controller/poller"
	"github.com/svm-controller/svm-controller/internal/controller/staleness"
	"github.com/svm-controller/svm-controller/internal/controller/trigger"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/migrate/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// manager holds the enabled controllers and what they share.
type manager struct {
	migrations cache.SharedIndexInformer
	crds       crdinformers.CustomResourceDefinitionInformer

	engine    *migrator.Migrator
	staleness *staleness.Controller
	// These two are nil when migration-controller is off.
	events    record.EventBroadcaster
	migration *migration.Controller

	// others have no work to save, so they stop as soon as a shutdown begins.
	others map[string]func(context.Context) error
}

func (o *options) newManager(config *rest.Config, client *svmclient.Client) (*manager, error) {
	crdConfig := isolated(config, bridgeQPS)
	crdConfig.ContentType = runtime.ContentTypeProtobuf
	crdClient, err := apiextensions.NewForConfig(crdConfig)
	if err != nil {
		return nil, fmt.Errorf("creating the CRD client: %w", err)
	}
	m := &manager{
		migrations: svmclient.NewInformer(client),
		crds: externalversions.NewSharedInformerFactoryWithOptions(crdClient, 0, externalversions.WithTransform(stripCRD)).
			Apiextensions().V1().CustomResourceDefinitions(),
		others: map[string]func(context.Context) error{},
	}
	if m.engine, err = migrator.New(config, o.engine); err != nil {
		return nil, fmt.Errorf("setting up the engine: %w", err)
	}
	if o.enabled(migrationName) {
		m.others["crd-condition"] = crdcondition.Controller{Client: crdClient.ApiextensionsV1().CustomResourceDefinitions(), CRDs: m.crds, Migrations: m.migrations, Clock: clock.RealClock{}}.Run
		if err := m.addMigration(o.backupNamespace, config, client); err != nil {
			return nil, fmt.Errorf("setting up %s: %w", migrationName, err)
		}
	}
	config = isolated(config, bridgeQPS)
	return m, errors.Join(m.addMirrors(o, config), m.addWatchers(o, config))
}

func (m *manager) addMigration(backupNamespace string, config *rest.Config, client *svmclient.Client) error {
	eventConfig := isolated(config, eventQPS)
	eventConfig.Timeout, eventConfig.ContentType = requestTimeout, runtime.ContentTypeProtobuf
	core, err := corev1client.NewForConfig(eventConfig)
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	if err := svmv1.AddToScheme(scheme); err != nil {
		return err
	}
	m.events = record.NewBroadcaster()
	m.events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: core.Events("")})
	m.migration, err = migration.New(migration.Config{
		Client: client, Informer: m.migrations, Engine: m.engine, Clock: clock.RealClock{}, Secrets: core, Namespace: backupNamespace,
		Events: m.events.NewRecorder(scheme, corev1.EventSource{Component: program}),
	})
	return err
}

func (m *manager) addMirrors(o *options, config *rest.Config) error {
	o.mirror.Mutation = o.mutation
	for name, api := range map[string]mirror.API{mirror.BuiltinName: mirror.Builtin(), mirror.LegacyName: mirror.Legacy()} {
		if !o.enabled(name) {
			continue
		}
		controller, err := mirror.New(api, o.mirror, config, m.migrations, m.crds, clock.RealClock{})
		if err != nil {
			return fmt.Errorf("setting up %s: %w", name, err)
		}
		m.others[name] = controller.Run
	}
	if !o.enabled(mirror.BuiltinName) {
		m.others[mirror.BuiltinName] = func(ctx context.Context) error {
			mirror.LogBuiltinHint(ctx, config)
			return nil
		}
	}
	return nil
}

// addWatchers adds those that follow the API servers' keys and storage versions.
func (m *manager) addWatchers(o *options, config *rest.Config) error {
	poller, pollerErr := poller.New(config, o.trigger.PollPeriod, m.crds.Lister(), m.crds.Informer().HasSynced, clock.RealClock{})
	core, coreErr := corev1client.NewForConfig(config)
	if err := errors.Join(pollerErr, coreErr); err != nil {
		return fmt.Errorf("setting up the polls: %w", err)
	}
	namespace := o.election.ResourceNamespace
	m.staleness = staleness.New(staleness.Config{ConfigMaps: core.ConfigMaps(namespace), Migrations: m.migrations, CRDs: m.crds, Poller: poller, Clock: clock.RealClock{}})
	m.others["poll"], m.others["staleness"] = poller.Run, m.staleness.Run
	if !o.enabled(trigger.Name) {
		return nil
	}
	controller, err := trigger.New(trigger.Config{
		Options: *o.trigger, Mutation: o.mutation, Namespace: namespace, Cluster: config, Migrations: m.migrations, CRDs: m.crds, Poller: poller, Clock: clock.RealClock{},
		KeyUsage: func(ctx context.Context, resource schema.GroupResource) (migrator.KeyUsage, error) {
			usage, err := m.engine.KeyUsage(ctx, resource)
			if err == nil {
				m.staleness.TakeKeyUsage(resource, usage)
			}
			return usage, err
		},
	})
	if err != nil {
		return fmt.Errorf("setting up %s: %w", trigger.Name, err)
	}
	m.others[trigger.Name] = controller.Run
	return nil
}

// run works until drain is closed or a controller fails, and then winds down. When term ends, it stops at once.
func (m *manager) run(term context.Context, drain <-chan struct{}) error {
	state := metrics.NewMigrations(clock.RealClock{})
	_, err := m.migrations.AddEventHandler(state)
	registry := legacyregistry.Registerer()
	if err := errors.Join(err, registry.Register(state), registry.Register(metrics.NewCRDs(m.crds.Informer().GetStore())),
		registry.Register(metrics.NewStaleness(m.staleness.Report))); err != nil {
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
	if m.events != nil {
		m.events.Shutdown()
	}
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
