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
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/internal/migrate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const (
	watchInterval, servedInterval = time.Second, 100 * time.Millisecond
	servedTimeout                 = time.Minute
)

func crdResource() schema.GroupVersionResource {
	return apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")
}

// definitions writes CRDs, and notices when someone else does.
type definitions struct {
	client   apiextensionsclient.CustomResourceDefinitionInterface
	metadata metadata.Interface
	clock    clock.Clock
	gate     verdict.Gate

	// writing keeps a look from taking our own write, before it is noted, for another's.
	writing sync.RWMutex
	mu      sync.Mutex
	// known has each CRD as it was last read or written, or nil while it does not exist.
	known map[string]*crdcheck.CRD
}

func newDefinitions(clients *cluster.Clients, clock clock.Clock, gate verdict.Gate) (*definitions, error) {
	client, err := apiextensionsclient.NewForConfig(clients.Config)
	if err != nil {
		return nil, err
	}
	meta, err := metadata.NewForConfig(clients.Config)
	return &definitions{client: client.CustomResourceDefinitions(), metadata: meta, clock: clock, gate: gate, known: map[string]*crdcheck.CRD{}}, err
}

// observe returns an error if a CRD's spec is not the one that was last seen. An injector may renew its caBundle.
func (d *definitions) observe(name string, now *crdcheck.CRD) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch before, seen := d.known[name]; {
	case !seen, before == nil && now == nil:
	case now == nil && before.DeletionTimestamp != nil: // It was on its way.
	case now == nil:
		return Refusef("%s was deleted meanwhile", name)
	case before == nil || before.UID != now.UID || !equality.Semantic.DeepEqual(withoutCABundle(before), withoutCABundle(now)):
		return Refusef("%s was changed meanwhile by %q. Suspend that, or give it the new release, and run this again", name, lastWriter(now))
	}
	d.known[name] = now
	return nil
}

func withoutCABundle(definition *crdcheck.CRD) apiextensionsv1.CustomResourceDefinitionSpec {
	spec := definition.Spec
	if spec.Conversion = spec.Conversion.DeepCopy(); crdmodel.From(definition).WebhookConfig().CABundle != nil {
		spec.Conversion.Webhook.ClientConfig.CABundle = nil
	}
	return spec
}

// lastWriter prefers, among those of one second, the owner of the versions.
func lastWriter(definition *crdcheck.CRD) string {
	name, latest := "an unknown manager", time.Time{}
	for _, entry := range definition.ManagedFields {
		spec := crdmodel.Owned(entry).WithPrefix(fieldpath.FieldNameElement("spec"))
		if entry.Manager == writer.FieldManager || entry.Time == nil || spec.Empty() {
			continue
		}
		if entry.Time.After(latest) || entry.Time.Time.Equal(latest) && spec.Has(fieldpath.MakePathOrDie("versions")) {
			name, latest = entry.Manager, entry.Time.Time
		}
	}
	return name
}

func (d *definitions) read(ctx context.Context, name string) (*crdcheck.CRD, error) {
	live, err := apierror.Retried(ctx, func() (*crdcheck.CRD, error) { return d.client.Get(ctx, name, metav1.GetOptions{}) })
	if apierrors.IsNotFound(err) {
		return nil, d.observe(name, nil)
	} else if err != nil {
		return nil, err
	}
	return live, d.observe(name, live)
}

// watch returns a context that ends when someone else changes a CRD.
func (d *definitions) watch(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for poll.Sleep(ctx, d.clock, watchInterval) == nil {
			if err := d.look(ctx); errors.As(err, new(migrate.RefusedError)) { // An outage is for the steps to meet.
				cancel(err)
			}
		}
	})
	return ctx, func() { cancel(nil); watching.Wait() }
}

func (d *definitions) look(ctx context.Context) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	all, err := d.metadata.Resource(crdResource()).List(ctx, metav1.ListOptions{})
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
func (d *definitions) write(ctx context.Context, next *crdcheck.CRD, dryRun bool) error {
	var written *crdcheck.CRD
	// The server keeps writing the status of a CRD whose deletion hangs.
	err := retry.RetryOnConflict(references.ConflictBackoff(), func() (err error) {
		d.writing.RLock()
		defer d.writing.RUnlock()
		if written, err = d.put(ctx, next, dryRun); err == nil && !dryRun {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.known[next.Name] = written
		}
		return err
	})
	switch class := apierror.Classify(err); {
	case err == nil && !dryRun:
		return d.awaitServed(ctx, written)
	case err != nil && (class == apierror.Refused || class == apierror.Denied):
		return Refusef("%s: %s", next.Name, apierror.Message(err))
	}
	return err
}

// put replaces the whole spec, which an apply could not: that leaves the fields of other managers.
func (d *definitions) put(ctx context.Context, next *crdcheck.CRD, dryRun bool) (*crdcheck.CRD, error) {
	var dryRunAll []string
	if dryRun {
		dryRunAll = []string{metav1.DryRunAll}
	}
	live, err := d.read(ctx, next.Name)
	if err != nil {
		return nil, err
	}
	// A deletion may have begun since the plan was made. The update is for this very revision.
	if err := d.gate.Pass("change "+next.Name, crdcheck.Deletion(live)...); err != nil {
		return nil, err
	}
	if live == nil && next.DeletionTimestamp != nil {
		return nil, Refusef("%s was deleted meanwhile", next.Name)
	}
	sent := &crdcheck.CRD{ObjectMeta: metav1.ObjectMeta{Name: next.Name}}
	if live != nil {
		sent = live.DeepCopy()
	}
	sent.Spec, sent.Labels, sent.Annotations = *next.Spec.DeepCopy(), next.Labels, maps.Clone(next.Annotations)
	if live == nil {
		return d.client.Create(ctx, sent, metav1.CreateOptions{FieldManager: writer.FieldManager, DryRun: dryRunAll})
	}
	if from, to := crdmodel.From(live), crdmodel.From(sent); to.ConvertsByWebhook() && (crdmodel.Comparison{Live: from, Next: to}).SameConversion() {
		sent.Spec.Conversion.Webhook.ClientConfig.CABundle = from.WebhookConfig().CABundle
	}
	updateLastApplied(sent)
	return d.client.Update(ctx, sent, metav1.UpdateOptions{FieldManager: writer.FieldManager, DryRun: dryRunAll})
}

// updateLastApplied lets a later client-side apply remove what this spec has added.
func updateLastApplied(definition *crdcheck.CRD) {
	var applied map[string]json.RawMessage
	if json.Unmarshal([]byte(definition.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) != nil || applied == nil {
		return
	}
	applied["spec"], _ = json.Marshal(withoutCABundle(definition)) // Both were decoded from JSON.
	text, _ := json.Marshal(applied)
	if definition.Annotations[corev1.LastAppliedConfigAnnotation] = string(text) + "\n"; apivalidation.ValidateAnnotationsSize(definition.Annotations) != nil {
		delete(definition.Annotations, corev1.LastAppliedConfigAnnotation)
	}
}

func (d *definitions) awaitServed(ctx context.Context, written *crdcheck.CRD) error {
	began, definition := d.clock.Now(), crdmodel.From(written)
	pending := definition.VersionNames()
	for {
		pending = slices.DeleteFunc(pending, func(version string) bool {
			_, err := d.metadata.Resource(definition.Resource(version)).List(ctx, metav1.ListOptions{Limit: 1})
			return definition.Serves(version) != apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
		})
		if len(pending) == 0 || d.hasGone(ctx, written) {
			return nil
		}
		if d.clock.Since(began) > servedTimeout {
			return d.whyNotServed(ctx, written.Name)
		}
		if err := poll.Sleep(ctx, d.clock, servedInterval); err != nil {
			return err
		}
	}
}

// hasGone reports whether a CRD's pending deletion has run.
func (d *definitions) hasGone(ctx context.Context, written *crdcheck.CRD) bool {
	if written.DeletionTimestamp == nil {
		return false
	}
	_, err := d.metadata.Resource(crdResource()).Get(ctx, written.Name, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

func (d *definitions) whyNotServed(ctx context.Context, name string) error {
	why := "the API server has not taken it up"
	if live, err := d.client.Get(ctx, name, metav1.GetOptions{}); err == nil {
		for _, kind := range []apiextensionsv1.CustomResourceDefinitionConditionType{apiextensionsv1.Established, apiextensionsv1.NamesAccepted} {
			if apihelpers.IsCRDConditionFalse(live, kind) {
				why = apihelpers.FindCRDCondition(live, kind).Message
			}
		}
	}
	return Refusef("%s was written, but is not served: %s", name, why)
}
