package check

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// lostOwnership finds the managedFields entries that would move to the storage version with no webhook to show
// where their fields have gone, and that own a field which that version lacks. item may be in any version.
func lostOwnership(crd *crdmodel.Definition, item *unstructured.Unstructured, moves func(version string) bool) []plan.Problem {
	storage := crd.Storage().Name
	var problems []plan.Problem
	for _, entry := range item.GetManagedFields() {
		manager := crdmodel.ManagerOf(entry)
		followed := crd.ConvertsByWebhook() && crd.Has(manager.Version)
		if manager.Version == storage || followed || !moves(manager.Version) {
			continue
		}
		lacking, err := crd.Schemas.LackingFields(storage, crdmodel.Owned(entry))
		if err != nil {
			return answer(nil, err)
		}
		if len(lacking) == 0 {
			continue
		}
		// A field that was dropped long ago has no owner to lose. One that was renamed is there, and unowned.
		if !crd.Has(manager.Version) && !hasUnownedValue(item) {
			continue
		}
		problems = append(problems, plan.Problem{
			Verdict: verdict.Unsafe,
			Kind:    plan.KindOwnershipLost,
			Message: fmt.Sprintf("%q owns %s in %s, which %s lacks, and would lose that ownership",
				manager.Name, strings.Join(lacking, ", "), manager.Version, storage),
		})
	}
	return problems
}

// hasUnownedValue reports whether an object has a value, outside metadata, that no manager owns.
func hasUnownedValue(item *unstructured.Unstructured) bool {
	var owned []string
	for _, entry := range item.GetManagedFields() {
		for path := range crdmodel.Owned(entry).Leaves().All() {
			owned = append(owned, anyItem(path))
		}
	}
	for leaf := range crdmodel.Leaves("", simulate.Body(item)) {
		path := simulate.AnyIndex(leaf)
		if !slices.ContainsFunc(owned, func(other string) bool { return crdmodel.Overlap(path, other) }) {
			return true
		}
	}
	return false
}

// anyItem spells a path of managedFields as simulate.AnyIndex does one of an object.
func anyItem(path fieldpath.Path) string {
	name := ""
	for _, step := range path {
		if step.FieldName == nil {
			name += "[*]"
		} else {
			name += "." + *step.FieldName
		}
	}
	return strings.TrimPrefix(name, ".")
}
