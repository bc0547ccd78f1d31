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
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// departingManagers finds the managedFields entries whose version the next CRD lacks.
// needsRelabel means that a migration moves some of them only if it is told to.
func (t trial) departingManagers() (problems []plan.Problem, needsRelabel bool) {
	for _, manager := range crdmodel.ManagersOutside(t.shown.GetManagedFields(), t.next.VersionNames()...) {
		moves := t.live.MovesByDefault(t.live.Spec.Group+"/"+manager.Version, true)
		needsRelabel = needsRelabel || !moves
		problems = append(problems, plan.Problem{
			Verdict: verdict.Blocked,
			Kind:    plan.KindManagedFields,
			Message: fmt.Sprintf("managedFields of %q name %s: "+
				"without that version, server-side applies fail and other writes erase all field owners", manager.Name, manager.Version),
			NeedsMigration: moves,
		})
	}
	return problems, needsRelabel
}

// orphanedByRelabel finds the entries that own fields which a migration could not follow through the conversion webhook.
func (t trial) orphanedByRelabel(object simulate.Object, moves func(apiVersion string) bool) []plan.Problem {
	if !t.live.ConvertsByWebhook() {
		return nil
	}
	storage := t.live.ReadVersion()
	translator := crdmodel.Translator{
		CRD:       t.live.Definition,
		Schemas:   t.live.Schemas,
		Version:   storage,
		Converted: t.shown.MarshalJSON,
		Original:  func(version string) ([]byte, error) { return asJSON(object[version]), nil },
	}
	var problems []plan.Problem
	for _, entry := range t.shown.GetManagedFields() {
		manager := crdmodel.ManagerOf(entry)
		if manager.Version == storage || !t.live.Has(manager.Version) || !moves(entry.APIVersion) {
			continue
		}
		translation, err := translator.Translate(entry)
		if err == nil && len(translation.Unfollowed) == 0 {
			continue
		}
		remedy := fmt.Sprintf("Have %q apply its objects in %s, and then check again", manager.Name, storage)
		if !t.live.Serves(manager.Version) {
			remedy = fmt.Sprintf("Serve %s, which shows where the conversion webhook moves its fields, and then check again", manager.Version)
		}
		problems = append(problems, plan.Problem{
			Verdict: verdict.Blocked,
			Kind:    plan.KindManagedFields,
			Message: fmt.Sprintf("a relabel would leave fields of %q without their owner, since they cannot be followed from %s to %s",
				manager.Name, manager.Version, storage),
			Remedy: remedy,
		})
	}
	return problems
}

// stillApplying finds the managers that apply a field which only their departing version has.
// A migration leaves their entries, and trims nothing.
func (t trial) stillApplying() []plan.Problem {
	if t.live.ConvertsByWebhook() { // A webhook may have moved the field.
		return nil
	}
	var problems []plan.Problem
	for _, entry := range t.shown.GetManagedFields() {
		manager := crdmodel.ManagerOf(entry)
		departs := t.live.Serves(manager.Version) && !t.next.Has(manager.Version)
		if entry.Operation != metav1.ManagedFieldsOperationApply || !departs {
			continue
		}
		lacking, _ := t.live.Schemas.LackingFields(t.live.Storage().Name, crdmodel.Owned(entry)) // The trial reports a broken schema.
		if len(lacking) > 0 {
			problems = append(problems, plan.Problem{
				Verdict: verdict.Blocked,
				Kind:    plan.KindManagedFields,
				Message: fmt.Sprintf("%q still applies %s, which only %s has", manager.Name, plan.List(lacking), manager.Version),
				Remedy:  fmt.Sprintf("Take those fields out of the manifests of %q, apply them, and then check again", manager.Name),
			})
		}
	}
	return problems
}

func asJSON(item *unstructured.Unstructured) []byte {
	if item == nil {
		return nil
	}
	text, _ := item.MarshalJSON() // It was decoded from JSON.
	return text
}

// failingApplies finds the managers that would stand in the way of an apply through a version. The server
// converts the object to each manager's version without pruning it, and fails if it does not fit there.
func (t trial) failingApplies(ctx context.Context, stored *unstructured.Unstructured, version string) ([]plan.Problem, error) {
	managers := crdmodel.ManagersOutside(t.shown.GetManagedFields())
	inUse := usesVersion(t.next.Definition, managers, version)
	// What fails today is excused, unless it is the release that brings these managers to this version.
	excusable := t.live.Serves(version) && (!inUse || usesVersion(t.live.Definition, managers, version))
	var problems []plan.Problem
	for _, manager := range managers {
		if manager.Version == version || !t.next.Has(manager.Version) {
			continue
		}
		convertsAsBefore := t.change.SameConversion() && t.unchanged(manager.Version)
		if excusable && convertsAsBefore && t.sameRoute(stored, version) {
			continue
		}
		after, err := t.next.Misfits(ctx, stored, version, manager.Version)
		if errors.Is(err, simulate.ErrNotTried) && convertsAsBefore {
			continue
		}
		if err != nil {
			return problems, err
		}
		if len(after) == 0 {
			continue
		}
		if excusable {
			before, _ := t.live.Misfits(ctx, stored, version, manager.Version) // If this fails, it excuses nothing.
			if len(before) > 0 {
				continue
			}
		}
		problems = append(problems, failingApply(version, manager, sets.List(after), inUse))
	}
	return problems, nil
}

// usesVersion reports whether a manager writes through a version under a CRD. One whose own version is not served has to move.
func usesVersion(crd *crdmodel.Definition, managers []crdmodel.Manager, version string) bool {
	return slices.ContainsFunc(managers, func(manager crdmodel.Manager) bool {
		movesThere := !crd.Serves(manager.Version) && version == crd.ReadVersion()
		return manager.Version == version || movesThere
	})
}

func failingApply(version string, manager crdmodel.Manager, misfits []string, inUse bool) plan.Problem {
	problem := plan.Problem{
		Verdict: verdict.Unsafe,
		Kind:    plan.KindManagedFields,
		Message: fmt.Sprintf("server-side applies through %s would fail while managedFields of %q name %s, whose schema does not fit %s",
			version, manager.Name, manager.Version, strings.Join(misfits, ", ")),
	}
	if !inUse {
		problem.Verdict = verdict.Fine
		problem.Message += ". No manager uses " + version + " yet"
	}
	return problem
}
