package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/plan"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const maxRefusals = 50

// validateCRD returns why the API server would refuse a manifest. live is nil for a CRD that is not installed.
func validateCRD(ctx context.Context, manifest, live *crdmodel.CRD) []plan.Problem {
	if plan.SameCRD(live, manifest) {
		return nil // It has accepted this very CRD.
	}
	errs := simulate.ValidateCRD(ctx, manifest, live)
	// A value that is wrong in itself is a slip, and no reason to recreate anything.
	mistakes := slices.DeleteFunc(slices.Clone(errs), isImmutable)
	if len(mistakes) > 0 {
		errs = mistakes
	}
	var refusals []plan.Problem
	for _, err := range errs[:min(len(errs), maxRefusals)] {
		refusals = append(refusals, refusalOfCRD(err))
	}
	return refusals
}

func isImmutable(err *field.Error) bool { return err.Detail == apivalidation.FieldImmutableErrorMsg }

func refusalOfCRD(err *field.Error) plan.Problem {
	if isImmutable(err) {
		return plan.Problem{
			Verdict: verdict.Incompatible,
			Kind:    plan.KindImmutableField,
			Message: fmt.Sprintf("%s cannot change to %v", err.Field, err.BadValue),
			Remedy: "If that is a slip, correct the file. If not, no migration can help: " +
				"give the new CRD another name or group, and copy the objects to it",
		}
	}
	kind := plan.KindInvalidCRD
	if strings.Contains(err.Field, "openAPIV3Schema") {
		kind = plan.KindInvalidSchema
	}
	return plan.Problem{
		Verdict: verdict.Incompatible,
		Kind:    kind,
		Message: "the API server would refuse it: " + simulate.DescribeCRDError(err),
	}
}

// isMistake is true if the CRD is wrong whatever the cluster holds, so that its objects need not be read.
func isMistake(refusal plan.Problem) bool { return refusal.Kind != plan.KindImmutableField }

// unusableCABundle is for a new CRD, in which the server accepts what it would refuse in an update.
func unusableCABundle(next *crdmodel.Definition) []plan.Problem {
	if simulate.AcceptsCABundle(next) {
		return nil
	}
	return []plan.Problem{{
		Verdict: verdict.Fine,
		Kind:    plan.KindInvalidCRD,
		Message: "its caBundle holds no certificate, so the CRD will not be served until one is injected",
	}}
}

// leftoverWebhook finds the fields of a removed webhook that a server-side apply would leave, since another manager owns them.
func leftoverWebhook(change crdmodel.Comparison) []plan.Problem {
	var installedByApply bool
	var others []string
	for _, entry := range change.Live.Metadata.ManagedFields {
		spec := crdmodel.Owned(entry).WithPrefix(fieldpath.FieldNameElement("spec"))
		ofWebhook := spec.WithPrefix(fieldpath.FieldNameElement("conversion")).WithPrefix(fieldpath.FieldNameElement("webhook"))
		if entry.Operation == metav1.ManagedFieldsOperationApply && spec.Has(fieldpath.MakePathOrDie("versions")) {
			installedByApply = true
		} else if !ofWebhook.Empty() {
			others = append(others, entry.Manager)
		}
	}
	if !change.WebhookRemoved || !installedByApply || len(others) == 0 {
		return nil
	}
	return []plan.Problem{{
		Verdict: verdict.Incompatible,
		Kind:    plan.KindInvalidCRD,
		Message: fmt.Sprintf("a server-side apply would leave the part of spec.conversion.webhook that %q owns, "+
			"and the API server refuses that without a webhook", others[0]),
		Remedy:       "Run kubectl svm upgrade, which takes it out. Or, once nothing else is found, take it out just before the apply",
		Command:      webhookRemoval(change.Live.Metadata.Name),
		OnlyForApply: true,
	}}
}

// webhookRemoval returns the command that takes the conversion webhook out of a CRD, whoever owns its fields.
func webhookRemoval(name string) plan.Command {
	const patch = `--patch={"spec":{"conversion":{"strategy":"None","webhook":null}}}`
	return plan.NewCommand("kubectl", "patch", "crd", name, "--type=merge", patch)
}
