package references

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/client-go/util/workqueue"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
)

// fieldManager owns a field only between a move's two writes. It differs from the migration's
// manager, since a migration drops the entries of that one.
const fieldManager = "svm-controller-references"

// Move takes references to another version of one CRD.
type Move struct {
	To
	// Release is the CRD as it is meant to be. References to the versions that it serves stay.
	Release *apiextensionsv1.CustomResourceDefinition
	// Recorded takes the place of a record's copy of the CRD, if a rollback could not apply that. It defaults to Release.
	Recorded *apiextensionsv1.CustomResourceDefinition
	Version  string
	Convert  Convert
}

// Convert gives an object of a Helm record in the version that it moves to.
type Convert func(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error)

// Safeguards come before each holder's write, which is not made unless both have succeeded.
type Safeguards struct {
	// Admit returns the version of the holder's resource through which to write it.
	Admit func(context.Context, Holder) (schema.GroupVersionResource, error)
	Save  func(context.Context, backup.Original) error
}

// ConflictBackoff outlasts a client that keeps writing the same object.
func ConflictBackoff() wait.Backoff {
	return wait.Backoff{Duration: 10 * time.Millisecond, Factor: 1.3, Jitter: 1, Steps: 20}
}

func (m Move) applies(kind schema.GroupVersionKind) bool {
	release := crdmodel.From(m.Release)
	return kind.GroupKind() == release.Kind() && !release.Serves(kind.Version) && kind.Version != m.Version
}

func (m Move) apiVersion() string { return m.Release.Spec.Group + "/" + m.Version }

// Move writes each holder, and goes on after one fails. It returns the first failure.
func (c *Client) Move(ctx context.Context, m Move, safeguards Safeguards) error {
	failures := c.MoveEach(ctx, m, safeguards)
	for _, holder := range m.Holders() {
		if err := failures[holder]; err != nil {
			return fmt.Errorf("%s: %w", holder, err)
		}
	}
	return nil
}

// MoveEach is Move with every failure.
func (c *Client) MoveEach(ctx context.Context, m Move, safeguards Safeguards) map[Holder]error {
	var mu sync.Mutex
	failures := map[Holder]error{}
	holders := m.Holders()
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), atOnce, len(holders), func(i int) {
		holder := holders[i]
		err := c.move(ctx, holder, safeguards, m.changesTo(holder))
		if err != nil && !holder.IsGone(err) {
			mu.Lock()
			defer mu.Unlock()
			failures[holder] = err
		}
	})
	return failures
}

// change returns the patch that an object needs, or nil.
type change func(context.Context, *unstructured.Unstructured) (*patch, error)

func (m Move) changesTo(holder Holder) []change {
	var changes []change
	for _, place := range placesIn(holder.Resource) {
		if place.move != nil {
			changes = append(changes, place.move(m, holder))
		}
	}
	return slices.DeleteFunc(changes, func(c change) bool { return c == nil })
}

// recordChange returns nil for a Secret or a ConfigMap that is only a child.
func (m Move) recordChange(holder Holder) change {
	if !m.Records.Has(holder) {
		return nil
	}
	return m.moveRecord
}

// TryConversions converts each object of the records, and writes nothing.
func (m Move) TryConversions(ctx context.Context) error {
	for _, record := range m.Records {
		for _, object := range record.Objects {
			if !m.applies(object.GroupVersionKind()) {
				continue
			}
			if _, err := m.Convert(ctx, object); err != nil {
				return fmt.Errorf("%s: %w", record.Holder, err)
			}
		}
	}
	return nil
}

func (c *Client) move(ctx context.Context, holder Holder, safeguards Safeguards, changes []change) error {
	through, err := safeguards.Admit(ctx, holder)
	if err != nil {
		return err
	}
	holder.Resource = through
	for _, change := range changes {
		err := retry.RetryOnConflict(ConflictBackoff(), func() error { return c.edit(ctx, holder, safeguards, change) })
		if err != nil {
			return err
		}
	}
	return nil
}

// patch is a JSON merge patch. Its uid and resourceVersion are preconditions.
type patch struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Data     map[string]string `json:"data,omitempty"`
}

// edit saves a holder, patches it, and gives the fields that this took back to their managers.
func (c *Client) edit(ctx context.Context, holder Holder, safeguards Safeguards, change change) error {
	object, err := c.get(ctx, holder)
	if err != nil {
		return err
	}
	p, err := change(ctx, object)
	if err != nil {
		return err
	}
	if p != nil {
		content, _ := object.MarshalJSON() // It was decoded from JSON.
		original := backup.Original{Resource: holder.Resource, Name: holder.Name.AsNamespacedName(), JSON: content}
		if err := safeguards.Save(ctx, original); err != nil {
			return err
		}
		p.Metadata.ManagedFields = withClaims(object.GetManagedFields())
		object, err = c.patch(ctx, holder, object, p)
		if err != nil {
			return err
		}
	}
	entries, changed := handBack(object.GetManagedFields())
	if changed {
		_, err = c.patch(ctx, holder, object, &patch{Metadata: metav1.ObjectMeta{ManagedFields: entries}})
	}
	return err
}

func (c *Client) patch(ctx context.Context, holder Holder, seen *unstructured.Unstructured, p *patch) (*unstructured.Unstructured, error) {
	p.Metadata.UID = seen.GetUID()
	p.Metadata.ResourceVersion = seen.GetResourceVersion()
	body, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	client := c.clients.Dynamic.Resource(holder.Resource).Namespace(holder.Name.Namespace)
	written, err := client.Patch(ctx, holder.Name.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
	if err != nil {
		content, _ := seen.MarshalJSON() // It was decoded from JSON.
		err = apierror.Redacted(err, content)
	}
	return written, err
}

func (m Move) moveOwners(_ context.Context, child *unstructured.Unstructured) (*patch, error) {
	owners := child.GetOwnerReferences()
	moved := false
	for i, owner := range owners {
		if m.applies(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)) {
			owners[i].APIVersion = m.apiVersion()
			moved = true
		}
	}
	if !moved {
		return nil, nil
	}
	return &patch{Metadata: metav1.ObjectMeta{OwnerReferences: owners}}, nil
}

func (m Move) moveRecord(ctx context.Context, record *unstructured.Unstructured) (*patch, error) {
	spec, failure := runtime.DefaultUnstructuredConverter.ToUnstructured(&cmp.Or(m.Recorded, m.Release).Spec)
	text, err := rewriteRecord(recordText(record), []string{m.Release.Spec.Group}, func(object *unstructured.Unstructured) bool {
		switch {
		case object.GetName() == m.Release.Name && isRefusedCRD(object, crdmodel.From(m.Release)):
			object.Object["spec"] = spec
		case m.applies(object.GroupVersionKind()):
			converted, err := m.Convert(ctx, object)
			if err != nil {
				failure = err
				return false
			}
			clear(object.Object) // An item of a List is edited through its map.
			maps.Copy(object.Object, converted.Object)
		default:
			return false
		}
		return true
	})
	if failure != nil {
		return nil, failure
	}
	if text == nil {
		return nil, err
	}
	if record.GetKind() == "Secret" {
		text = base64.StdEncoding.AppendEncode(nil, text)
	}
	return &patch{Data: map[string]string{"release": string(text)}}, nil
}

// isRefusedCRD reports whether a chart's copy of a CRD is from before a version was replaced. A rollback could not apply it.
func isRefusedCRD(object *unstructured.Unstructured, release *crdmodel.Definition) bool {
	var recorded apiextensionsv1.CustomResourceDefinition
	if object.GetKind() != "CustomResourceDefinition" {
		return false
	}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &recorded) != nil {
		return false
	}
	old := crdmodel.From(&recorded)
	hasUnserved := slices.ContainsFunc(old.VersionNames(), func(name string) bool { return !release.Serves(name) })
	return hasUnserved && !old.Has(release.Storage().Name)
}
