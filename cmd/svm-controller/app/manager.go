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
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/controller/migration"
	"github.com/svm-controller/svm-controller/internal/controller/mirror"
	"github.com/svm-controller/svm-controller/internal/controller/trigger"
	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/internal/metrics"
	"github.com/svm-controller/svm-controller/internal/svmclient"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// manager holds the enabled controllers and what they share.
type manager struct {
	migrations cache.SharedIndexInformer
	crds       crdinformers.CustomResourceDefinitionInformer

	// These three are nil when migration-controller is off.
	engine    *migrator.Migrator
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
	if o.enabled(migrationName) {
		if err := m.addMigration(o.engine, o.election.ResourceNamespace, config, client); err != nil {
			return nil, fmt.Errorf("setting up %s: %w", migrationName, err)
		}
	}
	return m, m.addOthers(o, isolated(config, bridgeQPS))
}

func (m *manager) addMigration(options migrator.Options, namespace string, config *rest.Config, client *svmclient.Client) error {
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
	if m.engine, err = migrator.New(config, options); err != nil {
		return err
	}
	m.events = record.NewBroadcaster()
	m.events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: core.Events("")})
	m.migration, err = migration.New(migration.Config{
		Client: client, Informer: m.migrations, Engine: m.engine, Clock: clock.RealClock{}, Secrets: core.Secrets(namespace), Namespace: namespace,
		Events: m.events.NewRecorder(scheme, corev1.EventSource{Component: program}),
	})
	return err
}

func (m *manager) addOthers(o *options, config *rest.Config) error {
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
	if o.enabled(trigger.Name) {
		controller, err := trigger.New(o.trigger, o.election.ResourceNamespace, config, m.migrations, m.crds, clock.RealClock{})
		if err != nil {
			return fmt.Errorf("setting up %s: %w", trigger.Name, err)
		}
		m.others[trigger.Name] = controller.Run
	}
	return nil
}

// run works until drain is closed or a controller fails, and then winds down. When term ends, it stops at once.
func (m *manager) run(term context.Context, drain <-chan struct{}) error {
	state := metrics.NewMigrations(clock.RealClock{})
	_, err := m.migrations.AddEventHandler(state)
	registry := legacyregistry.Registerer()
	if err := errors.Join(err, registry.Register(state), registry.Register(metrics.NewCRDs(m.crds.Informer().GetStore()))); err != nil {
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
	if m.migration == nil {
		return
	}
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
		crd.Strip(definition)
	}
	return obj, nil
}
