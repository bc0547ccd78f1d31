package check

import (
	"fmt"
	"slices"
	"strings"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// lostOwnership finds the managedFields entries that would move to the storage version with no webhook to show
// where their fields have gone, and that own a field which that version lacks. item may be in any version.
func (r release) lostOwnership(item *unstructured.Unstructured, moves func(version string) bool) (problems []problem) {
	storage := r.Storage().Name
	target, err := r.schema(storage)
	if err != nil {
		return answer(nil, err)
	}
	for _, entry := range item.GetManagedFields() {
		manager := crdmodel.ManagerOf(entry)
		followed := r.ConvertsByWebhook() && r.Has(manager.Version)
		if manager.Version == storage || followed || !moves(manager.Version) {
			continue
		}
		lacking := target.lacks(crdmodel.Owned(entry))
		// A field that was dropped long ago has no owner to lose. One that was renamed is there, and unowned.
		if len(lacking) == 0 || !r.Has(manager.Version) && !hasUnownedValue(item) {
			continue
		}
		problems = append(problems, problem{
			verdict: verdict.Unsafe,
			reason:  ReasonOwnershipLost,
			message: fmt.Sprintf("%q owns %s in %s, which %s lacks, and would lose that ownership",
				manager.Name, strings.Join(lacking, ", "), manager.Version, storage),
		})
	}
	return problems
}

// lacks returns the outermost owned fields that the schema has no place for. The keys of lists and maps are left out, being values.
func (s *versionSchema) lacks(owned *fieldpath.Set) []string {
	if s.keepsUnknown {
		return nil
	}
	names := sets.New[string]()
	for path := range owned.All() {
		if path[0].FieldName != nil && !isTypeOrObjectMeta(*path[0].FieldName) {
			names.Insert(firstUnknown(path, s.structural))
		}
	}
	return sets.List(names.Delete(""))
}

// firstUnknown returns a path up to its first step that a schema lacks, or "" if there is none.
func firstUnknown(path fieldpath.Path, s *structuralschema.Structural) string {
	name := ""
	for _, step := range path {
		if s == nil {
			return ""
		}
		if step.FieldName == nil {
			name, s = name+"[*]", s.Items
			continue
		}
		property, declared := s.Properties[*step.FieldName]
		switch {
		case s.XEmbeddedResource && isTypeOrObjectMeta(*step.FieldName):
			return ""
		case declared:
			name, s = name+"."+*step.FieldName, &property
		case s.AdditionalProperties != nil:
			name, s = name+".*", s.AdditionalProperties.Structural
		case s.XPreserveUnknownFields:
			return ""
		default:
			return strings.TrimPrefix(name+"."+*step.FieldName, ".")
		}
	}
	return ""
}

// hasUnownedValue reports whether an object has a value, outside metadata, that no manager owns.
func hasUnownedValue(item *unstructured.Unstructured) bool {
	var owned []string
	for _, entry := range item.GetManagedFields() {
		for path := range crdmodel.Owned(entry).Leaves().All() {
			owned = append(owned, anyItem(path))
		}
	}
	unowned := false
	eachLeaf("", body(item), func(path string, _ any) {
		path = anyIndex(path)
		isOwned := func(other string) bool { return isWithin(path, other) || isWithin(other, path) }
		unowned = unowned || !slices.ContainsFunc(owned, isOwned)
	})
	return unowned
}

// anyItem spells a path of managedFields as anyIndex does one of an object.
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

// isWithin reports whether a path is that of a field, or of something in it.
func isWithin(path, field string) bool {
	return path == field || strings.HasPrefix(path, field+".") || strings.HasPrefix(path, field+"[")
}
