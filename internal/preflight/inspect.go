package preflight

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/crd"
)

// inspection is what the objects of one CRD say about a change. It is handed one object at a time, and keeps only names.
type inspection struct {
	change    crd.Comparison
	countOnly bool
	// schemas has the versions in which to read the objects, each with the changes to try on them.
	schemas map[string][]schemaChange

	objects  int
	examples []string
	problems objectsByProblem
	// needsRelabel means that a default migration would leave managedFields on a version that the new CRD lacks.
	needsRelabel bool
	// unchecked has the new versions in which no object can be read.
	unchecked []string
	// err says why not every object was seen.
	err error
}

func newInspection(change crd.Comparison, countOnly bool) *inspection {
	in := &inspection{change: change, countOnly: countOnly, problems: objectsByProblem{}}
	in.schemas = map[string][]schemaChange{change.Live.ReadVersion(): nil}
	if change.Live.ReadVersion() == "" {
		in.err = errNotServed
	}
	for _, s := range change.Schemas {
		switch {
		case countOnly || in.err != nil:
		case s.ReadAs == "":
			in.unchecked = append(in.unchecked, s.To)
		default:
			var compiled schemaChange
			compiled.before, _ = compile(change.Live, s.From) // Without a usable old schema, every problem counts as new.
			compiled.after, in.err = compile(change.Next, s.To)
			in.schemas[s.ReadAs] = append(in.schemas[s.ReadAs], compiled)
		}
	}
	return in
}

// add takes an object as it was read in a version.
func (in *inspection) add(ctx context.Context, readAs string, object *unstructured.Unstructured) {
	name := cache.MetaObjectToName(object).String()
	for _, change := range in.schemas[readAs] {
		for _, p := range change.newProblems(ctx, object) {
			in.problems.add(p, name)
		}
	}
	if readAs != in.change.Live.ReadVersion() {
		return
	}
	if in.objects++; in.objects <= maxExamples {
		in.examples = append(in.examples, name)
	}
	for _, entry := range object.GetManagedFields() {
		if version := versionOf(entry); !in.countOnly && !in.change.Next.Has(version) {
			in.needsRelabel = in.needsRelabel || !relabelledByDefault(in.change.Live, version)
			in.problems.add(departingManager(entry.Manager, version), name)
		}
	}
}
