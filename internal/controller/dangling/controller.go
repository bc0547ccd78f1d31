// Package dangling is references-controller. It moves the ownerReferences and Helm records that name a version which
// a CRD no longer serves, and names what it cannot move.
package dangling

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/controller/informer"
	"github.com/svm-controller/svm-controller/internal/crds/apply"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
)

// Name is the name that --controllers takes.
const Name = "references-controller"

const (
	// batchPeriod lets the CRDs of one release share a scan, and the API servers take up the change.
	batchPeriod = 2 * time.Second
	// helmPeriod is the pause between two looks at a pending release.
	helmPeriod = 2 * time.Second
	// maxDoublings bounds the backoff.
	maxDoublings = 6
)

// Config is what a Controller works with. The caller runs the informer.
type Config struct {
	Clients *cluster.Clients
	CRDs    crdinformers.CustomResourceDefinitionInformer
	Events  record.EventRecorder
	// BackupNamespace takes the originals of Helm's records.
	BackupNamespace string
	// Backoff is the first wait before another scan, when one has left something.
	Backoff time.Duration
	Clock   clock.WithTicker
}

// Controller makes no request while it has nothing to mend.
type Controller struct {
	Config
	// work belongs to Run.
	work agenda

	mu     sync.Mutex
	report Report
}

// New returns a Controller.
func New(config Config) *Controller { return &Controller{Config: config, work: newAgenda()} }

// Report returns the state after the last scan.
func (c *Controller) Report() Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.report
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) error {
	// The queue has one key, because a scan serves all CRDs.
	queue := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{Clock: c.Clock})
	defer queue.ShutDown()
	context.AfterFunc(ctx, queue.ShutDown)
	stop, err := informer.Watch(c.CRDs.Informer(), func(*crdmodel.CRD) { queue.AddAfter(Name, batchPeriod) })
	if err != nil {
		return err
	}
	defer stop()
	if !cache.WaitForCacheSync(ctx.Done(), c.CRDs.Informer().HasSynced) {
		return nil
	}
	queue.Add(Name)
	for key, done := queue.Get(); !done; key, done = queue.Get() {
		if wait, again := c.pass(ctx); again {
			queue.AddAfter(key, wait)
		}
		queue.Done(key)
	}
	return nil
}

// pass scans if that is due, and says when to come back.
func (c *Controller) pass(ctx context.Context) (wait time.Duration, again bool) {
	crds, _ := c.CRDs.Lister().List(labels.Everything()) // It fails only for a selector that cannot be used.
	var installed []*crdmodel.Definition
	for _, crd := range crds {
		installed = append(installed, crdmodel.From(crd))
	}
	c.work.notice(installed)
	c.lookAtHelm(ctx)
	if c.work.isDue(c.Clock.Now()) {
		c.mend(ctx, installed)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report = c.work.report()
	return c.work.nextLook(c.Clock.Now())
}

func (c *Controller) lookAtHelm(ctx context.Context) {
	for _, release := range slices.Sorted(maps.Keys(c.work.awaited)) {
		// After an error too: the scan then names the cause.
		if atWork, _ := references.New(c.Clients).IsHelmAtWork(ctx, release); !atWork {
			c.work.helmHasFinished(release)
		}
	}
}

func (c *Controller) mend(ctx context.Context, installed []*crdmodel.Definition) {
	logger := klog.FromContext(ctx)
	records := &backup.Secrets{
		Client:      c.Clients.Core,
		Namespace:   c.BackupNamespace,
		ID:          string(uuid.NewUUID()),
		Annotations: map[string]string{"svm.dev/saved-by": Name},
		Clock:       c.Clock,
	}
	mended, err := apply.Mend(ctx, c.Clients, apply.MendOptions{Names: c.work.open(), Installed: installed, Records: records})
	if err != nil {
		if ctx.Err() == nil {
			logger.Error(nil, "Could not look for references to versions that are not served, and will try again", "cause", apierror.Message(err))
		}
		c.work.failed(c.Clock.Now(), c.Backoff)
		return
	}
	for _, missed := range mended.Missed {
		logger.Info("Could not check every ownerReference and Helm record", "cause", missed.Cause())
	}
	for _, crd := range installed {
		name := crd.Metadata.Name
		object := &corev1.ObjectReference{
			APIVersion: apiextensionsv1.SchemeGroupVersion.String(),
			Kind:       "CustomResourceDefinition",
			Name:       name,
			UID:        crd.Metadata.UID,
		}
		for _, event := range eventsOf(name, mended, c.work.crds[name].changed, records.Location()) {
			logger.Info("Checked what names a version that the CRD does not serve", "crd", name, "reason", event.reason, "message", event.message)
			c.Events.Event(object, event.kind, event.reason, event.message)
		}
	}
	c.work.scanned(mended, c.Clock.Now(), c.Backoff)
}
