package check

import (
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// broughtPolicies is what a release does to the cluster's admission configuration.
type broughtPolicies struct {
	// bySource has those among its manifests.
	bySource map[string][]references.Policy
	// replaced has each object that its install replaces or deletes.
	replaced sets.Set[references.ObjectID]
}

func policiesOf(release manifests.Release, helmReleases []references.HelmRelease) broughtPolicies {
	brought := broughtPolicies{bySource: map[string][]references.Policy{}, replaced: sets.New[references.ObjectID]()}
	for _, object := range release.Objects {
		if object.Kind.Group != admissionv1.GroupName {
			continue
		}
		policies, err := references.PoliciesIn(object.JSON)
		if err == nil { // The API server would refuse any other, which then replaces nothing.
			brought.bySource[object.Source] = append(brought.bySource[object.Source], policies...)
			brought.replaced.Insert(idOf(object))
		}
	}
	for _, helmRelease := range helmReleases {
		brought.replaced = brought.replaced.Union(helmRelease.Objects)
	}
	return brought
}

func idOf(object manifests.Object) references.ObjectID {
	return references.ObjectID{Kind: object.Kind.GroupKind(), Name: object.Name.Name}
}

// judgePolicies finds the admission configuration that depends on a version which departs.
func judgePolicies(change crdmodel.Comparison, installed []references.Policy, brought broughtPolicies) plan.Problems {
	problems := plan.Problems{}
	for _, policy := range installed {
		id := references.ObjectID{Kind: schema.GroupKind{Group: admissionv1.GroupName, Kind: policy.Kind}, Name: policy.Name}
		for _, broken := range policy.Breaks(change.Live, change.Next) {
			problem := brokenPolicy(policy.String(), broken, change.Next)
			if brought.replaced.Has(id) {
				problem.Verdict = verdict.Fine
				problem.Message += ", until the release has replaced it"
				problem.Remedy = "Leave the version's removal to the install, by running kubectl svm upgrade with --prepare"
				problem.UntilInstalled = true
			}
			problems.AddOfCRD(problem)
		}
	}
	for source, policies := range brought.bySource {
		for _, policy := range policies {
			for _, broken := range policy.Breaks(change.Live, change.Next) {
				problems.AddOfCRD(brokenPolicy(fmt.Sprintf("%s, at %s,", policy, source), broken, change.Next))
			}
		}
	}
	return problems
}

// danglingPolicies finds the admission configuration that names a version which is gone already.
func danglingPolicies(installed []references.Policy, crd *crdmodel.Definition, all []*crdmodel.Definition) plan.Problems {
	problems := plan.Problems{}
	if crd.ReadVersion() == "" {
		return problems
	}
	group := slices.DeleteFunc(slices.Clone(all), func(other *crdmodel.Definition) bool { return other.Spec.Group != crd.Spec.Group })
	for _, policy := range installed {
		for _, broken := range policy.Dangles(crd, group) {
			problems.AddOfCRD(brokenPolicy(policy.String(), broken, crd))
		}
	}
	return problems
}

func brokenPolicy(name string, broken references.Break, next *crdmodel.Definition) plan.Problem {
	return plan.Problem{
		Verdict: verdict.Unsafe,
		Kind:    plan.KindAdmissionRules,
		Message: fmt.Sprintf("%s %s: without that version, it %s", name, broken.Cause, broken.Effect),
		Remedy:  fmt.Sprintf("Have its owner name %s there too, and see that it understands that version", next.ClientVersion()),
	}
}
