package check

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// judgeManifests finds the release's own objects that its CRD would refuse or cut short. live is nil for a CRD that is new.
func judgeManifests(ctx context.Context, objects []manifests.Object, live *simulate.Server, next simulate.Server) plan.Problems {
	problems := plan.Problems{}
	for _, object := range objects {
		version := object.Kind.Version
		if !next.Serves(version) {
			problems.Add(placeOf(object), plan.Problem{
				Verdict: verdict.Unsafe,
				Kind:    plan.KindManifests,
				Message: fmt.Sprintf("manifests in the input are in %s, which the release does not serve, so applying them would fail", version),
				Remedy:  fmt.Sprintf("Write them in %s", next.Resource(next.ClientVersion()).GroupVersion()),
			})
			continue
		}
		faults := faultsOfManifest(ctx, object, next)
		if len(faults) > 0 && live != nil && live.Serves(version) { // Admission may supply what is missing today too.
			faults = faults.Difference(faultsOfManifest(ctx, object, *live))
		}
		for _, fault := range sets.List(faults) {
			problems.Add(placeOf(object), plan.Problem{
				Verdict: verdict.Unsafe,
				Kind:    plan.KindManifests,
				Message: fmt.Sprintf("manifests in the input do not fit the release's %s: %s", version, fault),
				Remedy:  "Correct those manifests",
			})
		}
	}
	return problems
}

func placeOf(object manifests.Object) string {
	return fmt.Sprintf("%s (%s)", object.Source, object.Name)
}

// faultsOfManifest returns what a CRD that serves its version would refuse or drop.
func faultsOfManifest(ctx context.Context, object manifests.Object, under simulate.Server) sets.Set[string] {
	manifest := &unstructured.Unstructured{}
	if manifest.UnmarshalJSON(object.JSON) != nil {
		return sets.New("it is not an object")
	}
	faults := sets.New[string]()
	// What only a webhook could show is judged by the objects in the cluster.
	write, _ := under.Replaying(nil).Create(ctx, manifest)
	for refusal := range write.Refusals {
		faults.Insert(refusal.Text)
	}
	for _, path := range write.Unknown {
		faults.Insert(simulate.AnyIndex(path) + " is not in the schema")
	}
	if storage := under.Storage().Name; len(faults) == 0 && under.CanConvert() && storage != object.Kind.Version {
		lost, _ := under.Lost(ctx, manifest, storage) // Create would have failed too.
		for _, name := range slices.DeleteFunc(lost.Names(), func(name string) bool { return name == "status" }) {
			faults.Insert(fmt.Sprintf("%s is not kept by the storage version, %s", name, storage))
		}
	}
	return faults
}
