package check

import (
	"context"
	"fmt"
	"maps"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// WriteTrial is what dry runs show of a write that changes only an object's metadata, or only Helm's record in it.
type WriteTrial struct {
	// Through is the version of the resource through which such a write erases nothing.
	Through  schema.GroupVersionResource
	Findings []verdict.Finding
	// Originals have the values that the write would drop.
	Originals []backup.Original
}

// Holders tries writes to the objects that name a version. It is safe for concurrent use.
type Holders struct {
	cluster *Cluster
	mu      sync.Mutex
	// custom has nil for a resource without a CRD.
	custom map[schema.GroupResource]*customResource
}

// customResource says how the objects of a CRD are written without loss.
type customResource struct {
	server  simulate.Server
	through string
	// older has the versions in which objects may be stored with a field that a write drops, and hidden those that are not served.
	older, hidden []string
}

// Holders reads each CRD once, so it is for one step.
func (c *Cluster) Holders() *Holders {
	return &Holders{cluster: c, custom: map[schema.GroupResource]*customResource{}}
}

func (h *Holders) customResource(ctx context.Context, resource schema.GroupResource) (*customResource, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if known, read := h.custom[resource]; read || crdmodel.IsBuiltIn(resource.Group) {
		return known, nil
	}
	live, err := h.cluster.CRD(ctx, resource.String())
	if apierrors.IsNotFound(err) {
		h.custom[resource] = nil
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	h.custom[resource] = newCustomResource(crdmodel.WithSchemas(live))
	return h.custom[resource], nil
}

func newCustomResource(crd *crdmodel.Definition) *customResource {
	custom := &customResource{server: simulate.New(crd, nil), through: crd.ReadVersion()}
	for _, version := range append(crd.OldStoredVersions(), crd.Storage().Name) {
		mayLose := crd.ConvertsByWebhook() || crd.MayDrop(version, custom.through)
		switch {
		case version == custom.through, !mayLose:
		case crd.Serves(version):
			custom.older = append(custom.older, version)
		default:
			custom.hidden = append(custom.hidden, version)
		}
	}
	return custom
}

// Try finds what any write would cost an object: admission may change it, and a custom resource is stored anew.
func (h *Holders) Try(ctx context.Context, holder references.Holder) (WriteTrial, error) {
	custom, err := h.customResource(ctx, holder.Resource.GroupResource())
	if err != nil {
		return WriteTrial{}, err
	}
	versions := []string{holder.Resource.Version}
	var problems []plan.Problem
	if custom != nil {
		versions = append([]string{custom.through}, custom.older...)
		if len(custom.hidden) > 0 {
			problems = append(problems, plan.Problem{
				Verdict: verdict.Unknown,
				Kind:    plan.KindNotChecked,
				Message: fmt.Sprintf("objects of %s may be stored in %s, which is not served, so a write could drop fields unseen",
					holder.Resource.GroupResource(), plan.List(custom.hidden)),
				Remedy: "Migrate that resource first",
			})
		}
	}
	trial := WriteTrial{Through: holder.Resource.GroupResource().WithVersion(versions[0])}
	for i, version := range versions {
		resource := holder.Resource.GroupResource().WithVersion(version)
		try := h.cluster.dryRun
		if i > 0 && custom.server.CanConvert() {
			try = h.cluster.simulated(custom.server) // A bridge's guard may refuse a write through an old version.
		}
		before, after, err := try(ctx, resource, holder.Name)
		if err != nil {
			return trial, err
		}
		found := lostOwners(before, after)
		if i == 0 {
			found = append(found, mutations(before, after, custom != nil)...)
		} else {
			found = append(found, droppedFields(before, after, custom.through)...)
		}
		if len(found) > 0 {
			trial.Originals = append(trial.Originals, original(resource.GroupResource(), before))
		}
		problems = append(problems, found...)
	}
	trial.Findings = findingsAbout(holder.String(), problems)
	return trial, nil
}

// dryRun returns one revision of an object, and what an empty patch would make of it.
func (c *Cluster) dryRun(
	ctx context.Context, resource schema.GroupVersionResource, name cache.ObjectName, subresource ...string,
) (before, after *unstructured.Unstructured, _ error) {
	client := c.clients.Dynamic.Resource(resource).Namespace(name.Namespace)
	options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
	err := retry.RetryOnConflict(references.ConflictBackoff(), func() error {
		var err error
		before, err = c.get(ctx, resource, name)
		if err != nil {
			return err
		}
		patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q}}`, before.GetResourceVersion())
		after, err = client.Patch(ctx, name.Name, types.MergePatchType, patch, options, subresource...)
		return err
	})
	if err != nil && before != nil {
		err = apierror.Redacted(err, asJSON(before))
	}
	return before, after, err
}

type tryWrite func(
	ctx context.Context, resource schema.GroupVersionResource, name cache.ObjectName, subresource ...string,
) (before, after *unstructured.Unstructured, _ error)

// simulated returns a dryRun that only reads, for a CRD that has no conversion webhook.
func (c *Cluster) simulated(server simulate.Server) tryWrite {
	return func(
		ctx context.Context, resource schema.GroupVersionResource, name cache.ObjectName, _ ...string,
	) (before, after *unstructured.Unstructured, err error) {
		before, err = c.get(ctx, resource, name)
		if err == nil {
			after, err = server.Through(ctx, before, server.Storage().Name, resource.Version)
		}
		return before, after, err
	}
}

func (c *Cluster) get(ctx context.Context, resource schema.GroupVersionResource, name cache.ObjectName) (*unstructured.Unstructured, error) {
	return apierror.Retried(ctx, func() (*unstructured.Unstructured, error) {
		return c.clients.Dynamic.Resource(resource).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	})
}

// mutations passes over what a custom resource gains, since the storage version may have defaults that the stored one lacks.
func mutations(before, after *unstructured.Unstructured, custom bool) []plan.Problem {
	changed := simulate.Missing(before, after)
	if !custom {
		maps.Copy(changed, simulate.Missing(after, before))
	}
	if len(changed) == 0 {
		return nil
	}
	return []plan.Problem{{
		Verdict: verdict.Unsafe,
		Kind:    plan.KindMutated,
		Message: "admission would change " + plan.List(changed.Names()) + " when the object is written",
		Remedy:  "Exempt these objects from that webhook or policy",
	}}
}

func droppedFields(before, after *unstructured.Unstructured, storage string) (problems []plan.Problem) {
	for _, name := range simulate.Missing(before, after).Names() {
		problems = append(problems, lossInMigration(name, storage, false))
	}
	return problems
}

// lostOwners finds an object whose managedFields name a version that is gone: older servers erase them all at any write.
func lostOwners(before, after *unstructured.Unstructured) []plan.Problem {
	if len(before.GetManagedFields()) == 0 || len(after.GetManagedFields()) > 0 {
		return nil
	}
	return []plan.Problem{{
		Verdict: verdict.Unsafe,
		Kind:    plan.KindOwnershipLost,
		Message: "a write would erase all managedFields",
		Remedy:  "Repair that resource first",
	}}
}

func findingsAbout(name string, problems []plan.Problem) []verdict.Finding {
	found := plan.Problems{}
	found.Add(name, problems...)
	return found.Findings()
}
