// Package staleness keeps, for each resource, what is known of objects under an old key or in an old version.
// It reads no object itself: it goes by migrations, the trigger's counts, CRDs and the polls of the API servers.
package staleness

import (
	"context"
	"sync"
	"time"

	crdinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	"github.com/svm-controller/svm-controller/internal/controller/informer"
	"github.com/svm-controller/svm-controller/internal/controller/poller"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// Name is the name that --controllers takes.
const Name = "staleness-controller"

const (
	// savePeriod gathers a burst of changes into one write.
	savePeriod = 3 * time.Second
	// maxLoadWait is the longest wait between two attempts to read the record.
	maxLoadWait = 5 * time.Minute
)

// Config is what a Controller works with. The caller runs the informers and the poller.
type Config struct {
	ConfigMaps corev1client.ConfigMapInterface
	Migrations cache.SharedIndexInformer
	CRDs       crdinformers.CustomResourceDefinitionInformer
	Poller     *poller.Poller
	Clock      clock.Clock
}

// Controller is safe for concurrent use.
type Controller struct {
	Config
	polls   <-chan struct{}
	changed chan struct{}

	mu     sync.Mutex
	record record
	// polled is the last poll that the record has taken in. Until the first, the record says nothing.
	polled *poller.Result
}

// New returns a controller.
func New(config Config) *Controller {
	return &Controller{Config: config, polls: config.Poller.Subscribe(), changed: make(chan struct{}, 1), record: newRecord()}
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) error {
	loaded, replaceable, err := c.load(ctx)
	if err != nil {
		return nil //nolint:nilerr // It was asked to stop.
	}
	saved := loaded.String()
	c.update(func(r *record) { *r = loaded })
	stop, err := informer.Watch(c.Migrations, func(m *svmv1.StorageVersionMigration) {
		if m.Status.Phase == svmv1.PhaseSucceeded {
			c.update(func(r *record) { r.takeMigration(m) })
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	for cache.WaitForCacheSync(ctx.Done(), c.Migrations.HasSynced) {
		select {
		case <-ctx.Done():
			return nil
		case <-c.polls:
		case <-c.changed:
		}
		unsaved := c.review() != saved
		if !unsaved || !replaceable {
			continue
		}
		if poll.Sleep(ctx, c.Clock, savePeriod) != nil {
			return nil //nolint:nilerr // It was asked to stop.
		}
		text := c.review()
		err := saveRecord(ctx, c.ConfigMaps, text)
		if err == nil {
			saved = text
		} else if ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not save what is known to be stale, and will try again at the next poll")
		}
	}
	return nil
}

// load reads the record, and fails only when ctx ends.
func (c *Controller) load(ctx context.Context) (loaded record, replaceable bool, _ error) {
	var failure error
	var wait time.Duration
	err := poll.UntilPaced(ctx, c.Clock, func() (time.Duration, bool, error) {
		if failure != nil { // It is logged after the wait, so that a request which a shutdown cut short is not.
			klog.FromContext(ctx).Error(failure, "Could not read what is known to be stale, and will try again")
		}
		loaded, replaceable, failure = loadRecord(ctx, c.ConfigMaps)
		wait = min(wait+time.Second, maxLoadWait)
		return wait, failure == nil, nil
	})
	return loaded, replaceable, err
}

// TakeKeyUsage takes in the result of a count.
func (c *Controller) TakeKeyUsage(resource schema.GroupResource, usage migrator.KeyUsage) {
	c.update(func(r *record) { r.takeKeyUsage(resource.String(), usage, c.Clock.Now()) })
}

func (c *Controller) update(change func(*record)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.record)
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// review brings the record up to date with the latest poll, and returns its text.
func (c *Controller) review() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.takeLatestPoll(c.definitions())
	return c.record.String()
}

// takeLatestPoll applies a poll even if it has done so before: an old migration's answer may have arrived since.
func (c *Controller) takeLatestPoll(crds map[string]*crdmodel.Definition) {
	if latest := c.Poller.Latest(); latest != nil {
		c.record.takePoll(c.polled, latest, crds)
		c.polled = latest
	}
}

func (c *Controller) definitions() map[string]*crdmodel.Definition {
	all, _ := c.CRDs.Lister().List(labels.Everything()) // A cache cannot fail.
	definitions := make(map[string]*crdmodel.Definition, len(all))
	for _, object := range all {
		definitions[object.Name] = crdmodel.From(object)
	}
	return definitions
}

// Report is all that is known, by resource. It is zero until the API servers have been polled.
type Report struct {
	Keys, Versions map[string]Answer
	// WriteKeys has the resources that are known to be written under a key now.
	WriteKeys map[string]KeyInUse
	Polled    *poller.Result
}

// Report asks the cluster nothing.
func (c *Controller) Report() Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.polled == nil {
		return Report{}
	}
	crds := c.definitions()
	c.takeLatestPoll(crds)
	report := Report{Keys: map[string]Answer{}, Versions: map[string]Answer{}, WriteKeys: map[string]KeyInUse{}, Polled: c.polled}
	for name, answer := range c.record.Keys {
		if answer.Encrypted {
			report.Keys[name] = answer.Answer
		}
		if answer.Target != "" && answer.InUse.Key.Name != "" {
			report.WriteKeys[name] = answer.InUse
		}
	}
	for name, store := range c.polled.Builtins {
		if answer := c.record.ofBuiltin(store); answer.State != "" {
			report.Versions[name] = answer
		}
	}
	for name, definition := range crds {
		report.Versions[name] = c.record.ofCRD(definition, c.Clock.Now())
	}
	return report
}
