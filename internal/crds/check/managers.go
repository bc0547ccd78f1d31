package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// departingManagers finds the managedFields entries whose version the next CRD lacks, and whether a migration must be told to move them.
func (t trial) departingManagers() (problems []problem, needsRelabel bool) {
	for _, manager := range crdmodel.ManagersOutside(t.shown.GetManagedFields(), t.next.VersionNames()...) {
		moves := t.live.MovesByDefault(t.live.Spec.Group+"/"+manager.Version, true)
		needsRelabel = needsRelabel || !moves
		problems = append(problems, problem{verdict: verdict.Blocked, reason: ReasonManagedFields, migrate: moves, message: fmt.Sprintf(
			"managedFields of %q name %s: without that version, server-side applies fail and other writes erase all field owners", manager.Name, manager.Version)})
	}
	return problems, needsRelabel
}

// orphanedByRelabel finds the entries that own fields which a migration could not follow through the conversion webhook.
func (t trial) orphanedByRelabel(o object, moves func(apiVersion string) bool) (problems []problem) {
	storage := t.live.ReadVersion()
	for _, entry := range t.shown.GetManagedFields() {
		manager := crdmodel.ManagerOf(entry)
		if !moves(entry.APIVersion) || !t.live.ConvertsByWebhook() || !t.live.Has(manager.Version) || t.live.compare(manager.Version, storage).same {
			continue
		}
		if _, lost, err := crdmodel.ConvertOwnership(entry.FieldsV1, asJSON(o[manager.Version]), asJSON(t.shown)); err == nil && len(lost) == 0 {
			continue
		}
		p := problem{
			verdict: verdict.Blocked, reason: ReasonManagedFields, remedy: fmt.Sprintf("Have %q apply its objects in %s, and then check again", manager.Name, storage),
			message: fmt.Sprintf("a relabel would leave fields of %q without their owner, since they cannot be followed from %s to %s", manager.Name, manager.Version, storage),
		}
		if !t.live.Serves(manager.Version) {
			p.remedy = fmt.Sprintf("Serve %s, which shows where the conversion webhook moves its fields, and then check again", manager.Version)
		}
		problems = append(problems, p)
	}
	return problems
}

// stillApplying finds the managers that apply a field which only their departing version has. A migration leaves their entries, and trims nothing.
func (t trial) stillApplying() (problems []problem) {
	storage, err := t.live.schema(t.live.Storage().Name)
	if err != nil || t.live.ConvertsByWebhook() { // A webhook may have moved the field.
		return nil
	}
	for _, entry := range t.shown.GetManagedFields() {
		manager := crdmodel.ManagerOf(entry)
		if entry.Operation != metav1.ManagedFieldsOperationApply || !t.live.Serves(manager.Version) || t.next.Has(manager.Version) {
			continue
		}
		if lacking := storage.lacks(crdmodel.Owned(entry)); len(lacking) > 0 {
			problems = append(problems, problem{
				verdict: verdict.Blocked,
				reason:  ReasonManagedFields,
				message: fmt.Sprintf("%q still applies %s, which only %s has", manager.Name, list(lacking), manager.Version),
				remedy:  fmt.Sprintf("Take those fields out of the manifests of %q, apply them, and then check again", manager.Name),
			})
		}
	}
	return problems
}

func asJSON(item *unstructured.Unstructured) (text []byte) {
	if item != nil {
		text, _ = item.MarshalJSON() // It was decoded from JSON.
	}
	return text
}

// failingApplies finds the managers that would stand in the way of an apply through a version. The server
// converts the object to each manager's version without pruning it, and fails if it does not fit there.
func (t trial) failingApplies(ctx context.Context, stored *unstructured.Unstructured, version string) (problems []problem, _ error) {
	managers := crdmodel.ManagersOutside(t.shown.GetManagedFields())
	// A manager whose version is no longer served has to move.
	inUse := slices.ContainsFunc(managers, func(m crdmodel.Manager) bool {
		return m.Version == version || !t.next.Serves(m.Version) && version == t.next.ReadVersion()
	})
	for _, manager := range managers {
		if manager.Version == version || !t.next.Has(manager.Version) {
			continue
		}
		// What fails today is excused only if these managers use this version today.
		usedToday := slices.ContainsFunc(managers, func(m crdmodel.Manager) bool {
			return m.Version == version || !t.live.Serves(m.Version) && version == t.live.ReadVersion()
		})
		excusable := t.live.Serves(version) && (usedToday || !inUse)
		if excusable && t.sameRoute(stored, version) && t.unchanged(manager.Version) && t.change.SameConversion() {
			continue
		}
		after, err := t.next.misfits(ctx, stored, version, manager.Version)
		if errors.Is(err, errNotTried) && t.change.SameConversion() && t.unchanged(manager.Version) {
			continue // The running webhook goes on converting to a version that is as it was.
		} else if err != nil {
			return problems, err
		}
		if len(after) > 0 && excusable {
			if before, _ := t.live.misfits(ctx, stored, version, manager.Version); len(before) > 0 {
				continue
			}
		}
		if len(after) > 0 {
			problems = append(problems, failingApply(version, manager, sets.List(after), inUse))
		}
	}
	return problems, nil
}

func failingApply(version string, manager crdmodel.Manager, misfits []string, inUse bool) problem {
	p := problem{verdict: verdict.Fine, reason: ReasonManagedFields, message: fmt.Sprintf(
		"server-side applies through %s would fail while managedFields of %q name %s, whose schema does not fit %s", version, manager.Name, manager.Version, strings.Join(misfits, ", "))}
	if inUse {
		p.verdict = verdict.Unsafe
	} else {
		p.message += ". No manager uses " + version + " yet"
	}
	return p
}

// misfits returns the fields of an object, as one version shows it now and after a write, that do not fit another version.
func (r release) misfits(ctx context.Context, stored *unstructured.Unstructured, shownIn, version string) (sets.Set[string], error) {
	schema, err := r.schema(version)
	if err != nil {
		return nil, err
	}
	rewritten, err := r.rewritten(ctx, stored, shownIn)
	if err != nil {
		return nil, err
	}
	paths := sets.New[string]()
	for _, form := range []*unstructured.Unstructured{stored, rewritten} {
		view, err := r.read(ctx, form, shownIn)
		if err == nil {
			view, err = r.converted(ctx, view, version)
		}
		if err != nil {
			return nil, err
		}
		paths = paths.Union(schema.misfits(view))
	}
	return paths, nil
}
