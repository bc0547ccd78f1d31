package check

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// leftOut returns the installed CRDs that share an API group with one of the release, and have no report.
func (in installer) leftOut(reports []Report) []string {
	var names []string
	for _, crd := range in.installed {
		group := schema.ParseGroupResource(crd.Name).Group
		related := slices.ContainsFunc(in.release.CRDs, func(other manifests.CRD) bool { return other.Spec.Group == group })
		reported := slices.ContainsFunc(reports, func(report Report) bool { return report.Name == crd.Name })
		if related && !reported && !in.release.Defines(crd.Name) {
			names = append(names, crd.Name)
		}
	}
	return names
}

// deletedBy returns the Helm release whose upgrade to the input would delete a CRD, if any.
func (in installer) deletedBy(crd metav1.ObjectMeta) (_ cache.ObjectName, deleted bool) {
	if crd.Annotations[helmPolicyAnnotation] == "keep" {
		return cache.ObjectName{}, false
	}
	for _, chart := range in.release.Charts {
		for _, release := range in.byChart[chart] {
			if release.Objects.Has(crdID(crd.Name)) && !in.templatedCRDs(chart).Has(crdID(crd.Name)) {
				return release.Name, true
			}
		}
	}
	return cache.ObjectName{}, false
}

// addHelmDeletions adds to the reports each CRD that the charts in the input would make Helm delete.
func (c checker) addHelmDeletions(ctx context.Context, reports []Report, in installer) ([]Report, error) {
	if len(c.Release.CRDs) == 0 && in.err != nil { // No report could carry the doubt.
		return nil, fmt.Errorf("reading what the Helm release would delete: %w", in.err)
	}
	for _, crd := range in.installed {
		release, deleted := in.deletedBy(crd)
		if !deleted {
			continue
		}
		var err error
		reports, err = c.addHelmDeletion(ctx, reports, crd.Name, release)
		if err != nil {
			return nil, err
		}
	}
	return reports, nil
}

func (c checker) addHelmDeletion(ctx context.Context, reports []Report, name string, release cache.ObjectName) ([]Report, error) {
	live, err := c.CRD(ctx, name)
	if err != nil {
		return nil, err
	}
	objects, allSeen := c.namesOfObjects(ctx, crdmodel.From(live))
	problem := plan.Problem{
		Verdict: verdict.Unsafe,
		Kind:    plan.KindHelmDeletes,
		Message: fmt.Sprintf("the chart's templates no longer have this CRD, "+
			"so an upgrade of the Helm release %s would delete it with every object", release),
		Remedy:  "Give the installed CRD the keep policy first",
		Command: plan.NewCommand("kubectl", "annotate", "crd", name, helmPolicyAnnotation+"=keep"),
	}
	// One that has only moved to the crds folder is still needed, and Helm would not create it again.
	if objects.Count == 0 && allSeen && !c.Release.Defines(name) {
		problem = plan.Problem{
			Verdict: verdict.Fine,
			Kind:    plan.KindHelmDeletes,
			Message: fmt.Sprintf("an upgrade of the Helm release %s would delete it. It has no objects", release),
		}
	}
	finding := problem.FindingAbout(objects)

	at := slices.IndexFunc(reports, func(r Report) bool { return r.Name == name })
	if at < 0 {
		at = len(reports)
		reports = append(reports, Report{
			Name:      name,
			Verdict:   verdict.Fine,
			Installed: true,
			Objects:   objects.Count,
			Plan:      plan.Plan{Name: name, Live: live},
		})
	}
	report := &reports[at]
	report.Verdict = verdict.Worse(report.Verdict, finding.Verdict)
	report.Findings = append([]verdict.Finding{finding}, report.Findings...)
	if finding.Verdict != verdict.Fine {
		report.Remedies = append(report.Remedies, finding.Remedy.Action+".")
		report.Plan.Risks = append(report.Plan.Risks, finding)
	}
	return reports, nil
}

// namesOfObjects also reports whether the lists are known to be whole. Only such lists can show that there is nothing to lose.
func (c checker) namesOfObjects(ctx context.Context, crd *crdmodel.Definition) (objects plan.Affected, allSeen bool) {
	if crd.ReadVersion() == "" {
		return objects, false
	}
	doubts := c.servers.doubts(ctx, crd)
	err := c.eachMetadata(ctx, crd.Resource(crd.ReadVersion()), func(item *metav1.PartialObjectMetadata) {
		objects.Add(cache.MetaObjectToName(item).String())
	})
	return objects, err == nil && len(doubts) == 0
}
