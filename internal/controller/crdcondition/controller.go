// Package crdcondition sets the condition StorageMigrating on a CRD while it is being migrated, as Kubernetes' own migrator does.
package crdcondition

import (
	"context"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/controller/informer"
	"github.com/svm-controller/svm-controller/internal/controller/namequeue"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// Name is the name that --controllers takes.
const Name = "crd-condition-controller"

// delay lets a short migration finish without this write, after which every API server processes the CRD again.
// The trim of storedVersions sets the condition too.
const delay = time.Second

// Controller follows the migrations. The caller starts the informers.
type Controller struct {
	Client     apiextensionsclient.CustomResourceDefinitionInterface
	CRDs       crdinformers.CustomResourceDefinitionInformer
	Migrations cache.SharedIndexInformer
	Clock      clock.WithTicker
}

// Run works until ctx ends.
func (c Controller) Run(ctx context.Context) error {
	queue := namequeue.New(ctx, c.Clock, time.Second, 10*time.Minute)
	defer queue.ShutDown()
	stopCRDs, err := informer.Watch(c.CRDs.Informer(), func(d *apiextensionsv1.CustomResourceDefinition) { queue.AddAfter(d.Name, delay) })
	if err != nil {
		return err
	}
	defer stopCRDs()
	stopMigrations, err := informer.Watch(c.Migrations, func(m *svmv1.StorageVersionMigration) {
		queue.AddAfter(m.Spec.Resource.GroupResource().String(), delay)
	})
	if err != nil {
		return err
	}
	defer stopMigrations()
	if !cache.WaitForCacheSync(ctx.Done(), c.Migrations.HasSynced, c.CRDs.Informer().HasSynced) {
		return nil
	}
	queue.Work(ctx, c.sync, func(name string, err error) {
		klog.FromContext(ctx).Error(err, "Could not set the condition StorageMigrating, and will try again", "crd", name)
	})
	return nil
}

func (c Controller) sync(ctx context.Context, name string) error {
	object, err := c.CRDs.Lister().Get(name)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	definition := crdmodel.From(object)
	var migrations []*svmv1.StorageVersionMigration
	for _, cached := range c.Migrations.GetStore().List() {
		m := cached.(*svmv1.StorageVersionMigration)
		if m.Spec.Resource.GroupResource() == definition.Resource("").GroupResource() {
			migrations = append(migrations, m)
		}
	}
	reason, message := next(definition, migrations)
	if reason == "" {
		return nil
	}
	patch := definition.ConditionPatch(reason, message, c.Clock.Now())
	_, err = c.Client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: writer.FieldManager}, "status")
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) { // The informer will bring that change.
		return nil
	}
	return err
}
