package check

import (
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/crds/manifests"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// helm upgrade deletes whatever the release's templates no longer have, unless the live object has the keep policy.
// With a CRD, every object goes too.

const (
	helmPolicyAnnotation    = "helm.sh/resource-policy"
	helmReleaseAnnotation   = "meta.helm.sh/release-name"
	helmNamespaceAnnotation = "meta.helm.sh/release-namespace"
)

// helmRelease returns the release that would delete a CRD, if any.
func helmRelease(installed *metav1.ObjectMeta) (_ cache.ObjectName, deletes bool) {
	release := cache.NewObjectName(installed.Annotations[helmNamespaceAnnotation], installed.Annotations[helmReleaseAnnotation])
	return release, release.Name != "" && installed.Annotations[helmPolicyAnnotation] != "keep"
}

// findHelmDeletions adds to the reports each CRD with objects that the charts in the input would make Helm delete.
func (c checker) findHelmDeletions(ctx context.Context, reports []Report) ([]Report, error) {
	if len(c.CRDs) == 0 || len(c.CRDs[0].Charts) == 0 {
		return reports, nil
	}
	untemplated := map[string]cache.ObjectName{}
	err := c.eachMetadata(ctx, crdmodel.CRDResource(), func(item *metav1.PartialObjectMetadata) {
		release, deletes := helmRelease(&item.ObjectMeta)
		templated := slices.ContainsFunc(c.CRDs, func(m manifests.CRD) bool { return m.Name == item.Name && m.Templated })
		if deletes && !templated {
			untemplated[item.Name] = release
		}
	})
	if err != nil {
		return nil, err
	}
	charts := map[cache.ObjectName]string{}
	for _, name := range slices.Sorted(maps.Keys(untemplated)) {
		release := untemplated[name]
		if _, known := charts[release]; !known {
			charts[release], err = c.references.Chart(ctx, release)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the Helm release %s, which may delete %s: %w", release, name, err)
		}
		if !slices.Contains(c.CRDs[0].Charts, charts[release]) {
			continue
		}
		reports, err = c.addHelmDeletion(ctx, reports, name, release)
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
	crd := crdmodel.From(live)
	var objects plan.Affected
	// Only lists that are known to be whole can show that there is nothing to lose.
	unseen := crd.ReadVersion() == "" || len(c.servers.doubts(ctx, crd)) > 0
	if crd.ReadVersion() != "" {
		err := c.eachMetadata(ctx, crd.Resource(crd.ReadVersion()), func(item *metav1.PartialObjectMetadata) {
			objects.Add(cache.MetaObjectToName(item).String())
		})
		unseen = unseen || err != nil
	}
	if objects.Count == 0 && !unseen {
		return reports, nil
	}
	problem := plan.Problem{
		Verdict: verdict.Unsafe,
		Kind:    plan.KindHelmDeletes,
		Message: fmt.Sprintf("the chart's templates no longer have this CRD, "+
			"so an upgrade of the Helm release %s would delete it with every object", release),
		Remedy: "Give the installed CRD the keep policy first",
	}
	finding := problem.FindingAbout(objects)
	finding.Remedy.Command = []string{"kubectl", "annotate", "crd", name, helmPolicyAnnotation + "=keep"}

	at := slices.IndexFunc(reports, func(r Report) bool { return r.Name == name })
	if at < 0 {
		at = len(reports)
		reports = append(reports, Report{
			Name:      name,
			Verdict:   verdict.Unsafe,
			Installed: true,
			Objects:   objects.Count,
			Plan:      plan.Plan{Name: name, Live: live},
		})
	}
	report := &reports[at]
	report.Verdict = verdict.Worse(report.Verdict, finding.Verdict)
	report.Findings = append([]verdict.Finding{finding}, report.Findings...)
	report.Remedies = append(report.Remedies, finding.Remedy.Action+".")
	report.Plan.Risks = append(report.Plan.Risks, finding)
	return reports, nil
}
