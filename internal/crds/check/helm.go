package check

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/references"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// These rules of helm upgrade are the same in Helm 3 and 4, and the tests hold both to them:
//
//   - It deletes each object of the deployed record that the templates no longer have, unless the live object has the
//     keep policy. Whose labels that object has by now does not matter.
//   - It refuses a template that is not in that record, and exists without the labels and annotations of this release.
//   - It resolves every template's kind before it applies the first, so it cannot add a version and use it at once.
//   - It looks for what exists before its hooks run, and may fail on a template that a hook has created.
//   - It leaves the chart's crds folder alone.

const (
	helmPolicyAnnotation    = "helm.sh/resource-policy"
	helmReleaseAnnotation   = "meta.helm.sh/release-name"
	helmNamespaceAnnotation = "meta.helm.sh/release-namespace"
	managedByLabel          = "app.kubernetes.io/managed-by"
	managedByHelm           = "Helm"

	remedyUpgradeFirst = "Run kubectl svm upgrade before helm upgrade"
)

// installer is what is known of how the release will be installed.
type installer struct {
	release manifests.Release
	// installed has the metadata of every CRD in the cluster.
	installed []metav1.ObjectMeta
	// byChart has the Helm release that each chart of the input is for. It has several if nothing tells them apart.
	byChart map[string][]references.HelmRelease
	// beingInstalled has the objects of a Helm command that is under way, as when this is its hook.
	beingInstalled sets.Set[references.ObjectID]
	// err says why that is not known.
	err     error
	brought broughtPolicies
}

func (c checker) readInstaller(ctx context.Context) installer {
	in := installer{release: c.Release, byChart: map[string][]references.HelmRelease{}}
	var err error
	in.installed, err = c.scan.CRDs(ctx)
	if len(c.Release.Charts) > 0 { // Without Helm, the list only names what the release leaves out.
		var names []string
		for _, crd := range c.Release.CRDs {
			names = append(names, crd.Name)
		}
		candidates, helmErr := c.references.HelmReleases(ctx, c.Release.Charts, names)
		in.err = cmp.Or(err, helmErr)
		for _, chart := range c.Release.Charts {
			in.byChart[chart] = in.identify(chart, candidates)
		}
	}
	if c.Prepare && in.err == nil {
		in.beingInstalled, in.err = c.findBeingInstalled(ctx, in.installed)
	}
	in.brought = policiesOf(c.Release, slices.Concat(slices.Collect(maps.Values(in.byChart))...))
	return in
}

// findBeingInstalled makes no request unless the release has a new CRD.
func (c checker) findBeingInstalled(ctx context.Context, installed []metav1.ObjectMeta) (sets.Set[references.ObjectID], error) {
	var added []string
	for _, crd := range c.Release.CRDs {
		if !slices.ContainsFunc(installed, func(other metav1.ObjectMeta) bool { return other.Name == crd.Name }) {
			added = append(added, crd.Name)
		}
	}
	if len(added) == 0 {
		return nil, nil
	}
	return c.references.BeingInstalled(ctx, added)
}

func crdID(name string) references.ObjectID {
	return references.ObjectID{Kind: schema.GroupKind{Group: apiextensionsv1.GroupName, Kind: "CustomResourceDefinition"}, Name: name}
}

// templatedCRDs returns the CRDs that a chart would have in its Helm release.
func (in installer) templatedCRDs(chart string) sets.Set[references.ObjectID] {
	ids := sets.New[references.ObjectID]()
	for _, crd := range in.release.CRDs {
		if crd.Chart == chart && crd.Part == manifests.InTemplates {
			ids.Insert(crdID(crd.Name))
		}
	}
	return ids
}

// identify finds the release that a chart's output is for, which helm template does not say. It is the one of that chart which
// has most of the same objects. A chart that was renamed is known by its CRDs.
func (in installer) identify(chart string, all []references.HelmRelease) []references.HelmRelease {
	crds := in.templatedCRDs(chart)
	candidates := slices.DeleteFunc(slices.Clone(all), func(r references.HelmRelease) bool { return r.Chart != chart })
	if len(candidates) == 0 {
		candidates = slices.DeleteFunc(slices.Concat(all, in.releasesWithoutRecords(all)), func(r references.HelmRelease) bool {
			return r.Objects.Intersection(crds).Len() == 0
		})
	}
	// Other objects are named after their release, and CRDs are not. So those only break a tie.
	others := sets.New[references.ObjectID]()
	for _, object := range in.release.Objects {
		if object.Chart == chart {
			others.Insert(idOf(object))
		}
	}
	for _, ids := range []sets.Set[references.ObjectID]{others, crds} {
		most := 0
		for _, candidate := range candidates {
			most = max(most, candidate.Objects.Intersection(ids).Len())
		}
		candidates = slices.DeleteFunc(candidates, func(r references.HelmRelease) bool { return r.Objects.Intersection(ids).Len() < most })
	}
	return candidates
}

// releasesWithoutRecords goes by the CRDs' annotations, for a Helm that keeps its records in SQL.
func (in installer) releasesWithoutRecords(recorded []references.HelmRelease) []references.HelmRelease {
	var releases []references.HelmRelease
	for _, crd := range in.installed {
		owner := helmOwner(crd)
		isOwner := func(r references.HelmRelease) bool { return r.Name == owner }
		if owner.Name == "" || slices.ContainsFunc(recorded, isOwner) {
			continue
		}
		if !slices.ContainsFunc(releases, isOwner) {
			releases = append(releases, references.HelmRelease{Name: owner, Objects: sets.New[references.ObjectID]()})
		}
		releases[slices.IndexFunc(releases, isOwner)].Objects.Insert(crdID(crd.Name))
	}
	return releases
}

func helmOwner(crd metav1.ObjectMeta) cache.ObjectName {
	return cache.NewObjectName(crd.Annotations[helmNamespaceAnnotation], crd.Annotations[helmReleaseAnnotation])
}

// judge adds what Helm would make of one CRD to its facts, and gives its manifest what Helm needs to adopt it.
func (in installer) judge(ctx context.Context, f *facts) {
	f.brought = in.brought
	if in.err != nil {
		message := "Helm's records were not seen, so it is not known what helm upgrade would delete or refuse: " + apierror.Message(in.err)
		f.surroundings.AddOfCRD(notSeen(message, remedyUnseen))
	}
	releases := in.byChart[f.manifest.Chart]
	switch {
	case len(f.refusals) > 0:
		return
	case f.live == nil && in.leavesToHelm(f.manifest):
		f.leftToHelm = true
		f.surroundings.AddOfCRD(plan.Problem{
			Verdict: verdict.Fine,
			Kind:    plan.KindHelmRefuses,
			Message: "it is left for the install to create, since Helm would refuse one that exists already",
		})
	case f.manifest.Part == manifests.InTemplates && len(releases) == 1:
		f.surroundings.AddOfCRD(judgeOwnership(f, releases[0])...)
	}
	if len(releases) > 0 {
		maps.Copy(f.surroundings, in.judgeOrder(ctx, *f))
	}
}

// leavesToHelm reports whether a new CRD cannot be given the labels by which Helm adopts it. Where the chart's other
// CRDs are installed with no Helm release, the installer is another, such as Argo CD or kubectl.
func (in installer) leavesToHelm(crd manifests.CRD) bool {
	if in.beingInstalled.Has(crdID(crd.Name)) {
		return true
	}
	if crd.Part != manifests.InTemplates {
		return crd.Part == manifests.InHooks
	}
	releases := in.byChart[crd.Chart]
	templated := in.templatedCRDs(crd.Chart)
	someInstalled := slices.ContainsFunc(in.installed, func(other metav1.ObjectMeta) bool { return templated.Has(crdID(other.Name)) })
	return in.err != nil || len(releases) > 1 || len(releases) == 0 && !someInstalled
}

// judgeOwnership is for a CRD among the templates.
func judgeOwnership(f *facts, release references.HelmRelease) []plan.Problem {
	name := f.manifest.Name
	if f.live != nil && release.Objects.Has(crdID(name)) {
		if release.Chart == "" || release.Chart == f.manifest.Chart {
			return nil
		}
		return []plan.Problem{{
			Verdict: verdict.Fine,
			Kind:    plan.KindHelmRefuses,
			Message: fmt.Sprintf("it belongs to the Helm release %s, of the chart %s. Helm refuses it to a release of any other name",
				release.Name, release.Chart),
		}}
	}
	var owner cache.ObjectName
	if f.live != nil {
		owner = helmOwner(f.live.ObjectMeta)
	}
	if owner.Name != "" && owner != release.Name {
		return []plan.Problem{{
			Verdict: verdict.Blocked,
			Kind:    plan.KindHelmRefuses,
			Message: fmt.Sprintf("it belongs to the Helm release %s, so an upgrade of %s would fail with \"invalid ownership metadata\"",
				owner, release.Name),
			Remedy: "Leave it out of one of the two. To hand it over, give it the keep policy too, or the other release would delete it",
			Command: plan.NewCommand("kubectl", "annotate", "crd", name, "--overwrite", helmPolicyAnnotation+"=keep",
				helmReleaseAnnotation+"="+release.Name.Name, helmNamespaceAnnotation+"="+release.Name.Namespace),
		}}
	}
	adoptable := f.manifest.DeepCopy()
	metav1.SetMetaDataLabel(&adoptable.ObjectMeta, managedByLabel, managedByHelm)
	metav1.SetMetaDataAnnotation(&adoptable.ObjectMeta, helmReleaseAnnotation, release.Name.Name)
	metav1.SetMetaDataAnnotation(&adoptable.ObjectMeta, helmNamespaceAnnotation, release.Name.Namespace)
	f.manifest.CustomResourceDefinition = adoptable
	if f.live == nil || owner == release.Name && f.live.Labels[managedByLabel] == managedByHelm {
		return nil
	}
	return []plan.Problem{{
		Verdict: verdict.Blocked,
		Kind:    plan.KindHelmRefuses,
		Message: fmt.Sprintf("it lacks the labels of the Helm release %s, whose upgrade would fail with \"invalid ownership metadata\"",
			release.Name),
		Remedy:       remedyUpgradeFirst + ": it adds them",
		OnlyForApply: true,
	}}
}

// judgeOrder finds what fails because helm upgrade applies a CRD too late for the chart's own objects, or never.
func (in installer) judgeOrder(ctx context.Context, f facts) plan.Problems {
	problems := plan.Problems{}
	next := simulate.New(crdmodel.WithSchemas(f.manifest.CustomResourceDefinition), nil)
	live := simulate.New(&crdmodel.Definition{}, nil)
	differs := true
	if f.live != nil {
		live = simulate.New(crdmodel.WithSchemas(f.live), nil)
		differs = !equality.Semantic.DeepEqual(f.live.Spec, plan.AsApplied(f.live, f.manifest.CustomResourceDefinition).Spec)
	}
	skipped := differs && f.manifest.Part == manifests.InCRDs
	problem := plan.Problem{Kind: plan.KindHelmSkips, Remedy: remedyUpgradeFirst, OnlyForApply: true}
	if skipped {
		problem.Verdict = verdict.Fine
		problem.Message = "it is in the chart's crds folder, which helm upgrade does not apply"
		problems.AddOfCRD(problem)
	}
	problem.Verdict = verdict.Blocked
	for _, object := range in.release.OfKind(next.Kind()) {
		version := object.Kind.Version
		switch {
		case object.Part != manifests.InTemplates, !next.Serves(version):
			continue
		case !live.Serves(version):
			problem.Kind = plan.KindHelmRefuses
			problem.Message = fmt.Sprintf("the chart has objects in %s, which is not served yet, "+
				"so helm upgrade would fail with \"no matches for kind\"", version)
		case skipped && len(faultsOfManifest(ctx, object, live).Difference(faultsOfManifest(ctx, object, next))) > 0:
			problem.Kind = plan.KindHelmSkips
			problem.Message = "the chart has objects that the installed CRD would refuse, or store only in part"
		default:
			continue
		}
		problems.Add(placeOf(object), problem)
	}
	return problems
}
