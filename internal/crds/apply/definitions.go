package apply

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	watchInterval  = time.Second
	servedInterval = 100 * time.Millisecond
	servedTimeout  = time.Minute
)

// definitions writes CRDs, and notices when someone else does.
type definitions struct {
	client   apiextensionsclient.CustomResourceDefinitionInterface
	metadata metadata.Interface
	clock    clock.Clock
	gate     verdict.Gate

	// writing stops the poller from taking our own update for someone else's.
	writing sync.RWMutex

	mu sync.Mutex
	// known has each CRD as it was last read or written, or nil while it does not exist.
	known map[string]*crdmodel.CRD
	// releases has the CRDs that an upgrade was given. Whoever applies one of those does not interfere.
	releases map[string]*crdmodel.CRD
	// overtaken names those that someone else has applied since the plans were made.
	overtaken []string
}

// errOvertaken ends a step that would take a CRD back from its release.
var errOvertaken = errors.New("the release was applied meanwhile")

func newDefinitions(clients *cluster.Clients, gate verdict.Gate) *definitions {
	return &definitions{
		client:   clients.CRDs,
		metadata: clients.Metadata,
		clock:    clients.Clock,
		gate:     gate,
		known:    map[string]*crdmodel.CRD{},
		releases: map[string]*crdmodel.CRD{},
	}
}

// observe returns an error if a CRD's spec is not the one that was last seen. An injector may renew its caBundle.
func (d *definitions) observe(name string, now *crdmodel.CRD) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	before, seen := d.known[name]
	switch {
	case !seen, before == nil && now == nil:
	case now == nil && before.DeletionTimestamp != nil: // Its deletion was pending.
	case now == nil:
		return refusef("%s was deleted meanwhile", name)
	case before != nil && sameSpec(before, now):
	case d.isRelease(name, now) && (before == nil || before.UID == now.UID):
		d.overtaken = append(d.overtaken, name)
	default:
		return refusef("%s was changed meanwhile by %q. Suspend that, or give it the new release, and run this again", name, lastWriter(now))
	}
	d.known[name] = now
	return nil
}

func (d *definitions) isRelease(name string, crd *crdmodel.CRD) bool {
	release := d.releases[name]
	return release != nil && equality.Semantic.DeepEqual(withoutCABundle(release), withoutCABundle(crd))
}

// wereOvertaken reports whether someone else has applied a release since it was last asked.
func (d *definitions) wereOvertaken() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	overtaken := len(d.overtaken) > 0
	d.overtaken = nil
	return overtaken
}

func (d *definitions) wouldTakeBack(next *crdmodel.CRD) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Contains(d.overtaken, next.Name) && !d.isRelease(next.Name, next)
}

func sameSpec(before, now *crdmodel.CRD) bool {
	return before.UID == now.UID && equality.Semantic.DeepEqual(withoutCABundle(before), withoutCABundle(now))
}

func withoutCABundle(definition *crdmodel.CRD) apiextensionsv1.CustomResourceDefinitionSpec {
	spec := definition.Spec
	spec.Conversion = spec.Conversion.DeepCopy()
	if crdmodel.From(definition).WebhookConfig().CABundle != nil {
		spec.Conversion.Webhook.ClientConfig.CABundle = nil
	}
	return spec
}

// lastWriter names who last wrote the spec, besides us. Of several within one second, it is the owner of spec.versions.
func lastWriter(definition *crdmodel.CRD) string {
	name := "an unknown manager"
	var latest time.Time
	for _, entry := range definition.ManagedFields {
		spec := crdmodel.Owned(entry).WithPrefix(fieldpath.FieldNameElement("spec"))
		if entry.Manager == writer.FieldManager || entry.Time == nil || spec.Empty() {
			continue
		}
		winsTie := entry.Time.Time.Equal(latest) && spec.Has(fieldpath.MakePathOrDie("versions"))
		if entry.Time.After(latest) || winsTie {
			name = entry.Manager
			latest = entry.Time.Time
		}
	}
	return name
}

func (d *definitions) read(ctx context.Context, name string) (*crdmodel.CRD, error) {
	live, err := apierror.Retried(ctx, func() (*crdmodel.CRD, error) { return d.client.Get(ctx, name, metav1.GetOptions{}) })
	if apierrors.IsNotFound(err) {
		return nil, d.observe(name, nil)
	}
	if err != nil {
		return nil, err
	}
	return live, d.observe(name, live)
}

// watch returns a context that ends when someone else changes a CRD.
func (d *definitions) watch(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		cancel(poll.Every(ctx, d.clock, watchInterval, func() error {
			err := d.look(ctx)
			if errors.As(err, new(migrate.RefusedError)) {
				return err
			}
			return nil // An outage is for the steps to meet.
		}))
	})
	return ctx, func() {
		cancel(nil)
		watching.Wait()
	}
}

func (d *definitions) look(ctx context.Context) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	all, err := d.metadata.Resource(crdmodel.CRDResource()).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	d.mu.Lock()
	known := maps.Clone(d.known)
	d.mu.Unlock()
	for name, before := range known {
		same := func(now metav1.PartialObjectMetadata) bool {
			return now.UID == before.UID && now.Generation == before.Generation
		}
		if before != nil && !slices.ContainsFunc(all.Items, same) {
			if _, err := d.read(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// write gives a CRD this spec, labels and annotations, and returns once its versions are served.
func (d *definitions) write(ctx context.Context, next *crdmodel.CRD) error {
	written, err := d.send(ctx, next, false)
	if err != nil {
		return err
	}
	return d.awaitServed(ctx, written)
}

// tryWrite is a dry run of write.
func (d *definitions) tryWrite(ctx context.Context, next *crdmodel.CRD) error {
	_, err := d.send(ctx, next, true)
	return err
}

func (d *definitions) send(ctx context.Context, next *crdmodel.CRD, dryRun bool) (*crdmodel.CRD, error) {
	var written *crdmodel.CRD
	// The server keeps writing the status of a CRD whose deletion hangs, so conflicts are likely.
	err := retry.RetryOnConflict(references.ConflictBackoff(), func() error {
		d.writing.RLock()
		defer d.writing.RUnlock()
		var err error
		written, err = d.put(ctx, next, dryRun)
		if err != nil || dryRun {
			return err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.known[next.Name] = written
		return nil
	})
	if err == nil {
		return written, nil
	}
	class := apierror.Classify(err)
	if class == apierror.Refused || class == apierror.Denied {
		return nil, refusef("%s: %s", next.Name, apierror.Message(err))
	}
	return nil, err
}

// put replaces the whole spec, which an apply could not: that leaves the fields of other managers.
func (d *definitions) put(ctx context.Context, next *crdmodel.CRD, dryRun bool) (*crdmodel.CRD, error) {
	var dryRunAll []string
	if dryRun {
		dryRunAll = []string{metav1.DryRunAll}
	}
	live, err := d.read(ctx, next.Name)
	if err != nil {
		return nil, err
	}
	if d.wouldTakeBack(next) {
		return nil, errOvertaken
	}
	// A deletion may have begun since the plan was made. The update is for this very revision.
	if err := d.gate.Pass("change "+next.Name, plan.Deletion(live)...); err != nil {
		return nil, err
	}
	if live == nil && next.DeletionTimestamp != nil {
		return nil, refusef("%s was deleted meanwhile", next.Name)
	}
	sent := &crdmodel.CRD{ObjectMeta: metav1.ObjectMeta{Name: next.Name}}
	if live != nil {
		sent = live.DeepCopy()
	}
	sent.Spec = *next.Spec.DeepCopy()
	sent.Labels = next.Labels
	sent.Annotations = maps.Clone(next.Annotations)
	if live == nil {
		return d.client.Create(ctx, sent, metav1.CreateOptions{FieldManager: writer.FieldManager, DryRun: dryRunAll})
	}
	plan.KeepCABundle(live, sent)
	updateLastApplied(sent)
	return d.client.Update(ctx, sent, metav1.UpdateOptions{FieldManager: writer.FieldManager, DryRun: dryRunAll})
}

// updateLastApplied lets a later client-side apply remove what this spec has added.
func updateLastApplied(definition *crdmodel.CRD) {
	var applied map[string]json.RawMessage
	if json.Unmarshal([]byte(definition.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) != nil || applied == nil {
		return
	}
	applied["spec"], _ = json.Marshal(withoutCABundle(definition)) // This and the next were decoded from JSON.
	text, _ := json.Marshal(applied)
	definition.Annotations[corev1.LastAppliedConfigAnnotation] = string(text) + "\n"
	if apivalidation.ValidateAnnotationsSize(definition.Annotations) != nil {
		delete(definition.Annotations, corev1.LastAppliedConfigAnnotation)
	}
}
