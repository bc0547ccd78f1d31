package preflight

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/apierror"
)

// Check returns, for each CRD in turn, what would go wrong if it were applied.
func (c *Cluster) Check(ctx context.Context, crds []*apiextensionsv1.CustomResourceDefinition) ([]Report, error) {
	reports := make([]Report, len(crds))
	var group errgroup.Group
	group.SetLimit(concurrentLists)
	for i, crd := range crds {
		group.Go(func() error {
			live, err := c.crds.Get(ctx, crd.Name, metav1.GetOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
			reports[i] = Report{Name: crd.Name, Verdict: Fine, Installed: err == nil}
			reports[i].add(schemaFindings(definition{crd})...)
			if reports[i].Installed && reports[i].Verdict == Fine {
				c.checkUpgrade(ctx, upgrade{live: definition{live}, next: definition{crd}}, &reports[i])
			}
			return ctx.Err()
		})
	}
	return reports, group.Wait()
}

func schemaFindings(next definition) []Finding {
	for _, version := range next.versions() {
		if _, _, err := next.structuralOf(version); err != nil {
			return []Finding{{Verdict: Incompatible, Reason: ReasonInvalidSchema, Message: fmt.Sprintf("the API server would refuse the schema of %s: %v", version, err)}}
		}
	}
	return nil
}

func (c *Cluster) checkUpgrade(ctx context.Context, u upgrade, report *Report) {
	report.add(u.versionFindings()...)
	inspection := &inspection{upgrade: u, problems: tally{}, countOnly: report.Verdict == Incompatible}
	err := c.inspect(ctx, inspection)
	report.Objects = inspection.objects
	if inspection.countOnly {
		report.Findings[0].Objects, report.Findings[0].Examples = inspection.objects, inspection.examples
	}
	report.add(inspection.problems.findings()...)
	for _, version := range inspection.unchecked {
		report.add(Finding{Verdict: Fine, Reason: ReasonNotChecked, Message: fmt.Sprintf(
			"objects were not checked against %s, which only the conversion webhook can produce. After the upgrade, migrate --dry-run checks them", version)})
	}
	if err != nil {
		report.add(Finding{Verdict: Unknown, Reason: ReasonNotChecked, Message: "the objects could not be checked: " + apierror.Message(err)})
	}
	if report.Verdict == Blocked {
		report.Command = "kubectl svm migrate " + report.Name
		if inspection.needsRelabel {
			report.Command += " --managed-fields=Relabel"
		}
	}
}
