package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdvalidation "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/util/webhook"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

const maxRefusals = 50

// validateCRD runs the API server's validation of a create or, if live is not nil, of an update.
// It leaves status.storedVersions out, which a migration changes.
func validateCRD(ctx context.Context, manifest, live *apiextensionsv1.CustomResourceDefinition) (refusals []problem) {
	if live != nil && equality.Semantic.DeepEqual(live.Spec, manifest.Spec) &&
		equality.Semantic.DeepEqual(live.Labels, manifest.Labels) && equality.Semantic.DeepEqual(live.Annotations, manifest.Annotations) {
		return nil // It has accepted this very CRD.
	}
	errs := serverValidation(ctx, manifest, live)
	immutable := func(err *field.Error) bool { return err.Detail == apivalidation.FieldImmutableErrorMsg }
	// A value that is wrong in itself is a slip, and no reason to recreate anything.
	if mistakes := slices.DeleteFunc(slices.Clone(errs), immutable); len(mistakes) > 0 {
		errs = mistakes
	}
	for _, err := range errs[:min(len(errs), maxRefusals)] {
		refusal := problem{verdict: verdict.Incompatible, reason: ReasonInvalidCRD, message: "the API server would refuse it: " + describeRefusal(err)}
		if immutable(err) {
			refusal.reason, refusal.message = ReasonImmutableField, fmt.Sprintf("%s cannot change to %v", err.Field, err.BadValue)
			refusal.remedy = "If that is a slip, correct the file. If not, no migration can help: give the new CRD another name or group, and copy the objects to it"
		} else if strings.Contains(err.Field, "openAPIV3Schema") {
			refusal.reason = ReasonInvalidSchema
		}
		refusals = append(refusals, refusal)
	}
	return refusals
}

// isMistake is true if the CRD is wrong whatever the cluster holds, so that its objects need not be read.
func isMistake(refusal problem) bool { return refusal.reason != ReasonImmutableField }

func serverValidation(ctx context.Context, manifest, live *apiextensionsv1.CustomResourceDefinition) field.ErrorList {
	sent := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: manifest.Name}, Spec: manifest.Spec}
	if live != nil {
		sent.ObjectMeta, sent.Status = live.ObjectMeta, live.Status
	}
	sent.Labels, sent.Annotations = manifest.Labels, manifest.Annotations
	sent.Status.StoredVersions = []string{crdmodel.From(manifest).Storage().Name}
	var next, old apiextensions.CustomResourceDefinition
	err := apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(sent, &next, nil)
	if err == nil && live != nil {
		err = apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(live, &old, nil)
	}
	switch {
	case err != nil:
		return field.ErrorList{field.InternalError(field.NewPath("spec"), err)}
	case live == nil:
		return crdvalidation.ValidateCustomResourceDefinition(ctx, &next)
	}
	return crdvalidation.ValidateCustomResourceDefinitionUpdate(ctx, &next, &old)
}

// describeRefusal spells paths as the file does, and quotes no value that could be a whole schema or certificate.
func describeRefusal(err *field.Error) string {
	shown := *err
	shown.Field = strings.NewReplacer("conversion.webhookClientConfig", "conversion.webhook.clientConfig",
		"conversion.conversionReviewVersions", "conversion.webhook.conversionReviewVersions", "spec.validation.", "spec.versions[*].schema.").Replace(err.Field)
	if _, isText := err.BadValue.(string); !isText {
		shown.BadValue = field.OmitValueType{}
	}
	return safetext.Clip(shown.Error(), 768)
}

// unusableCABundle is for a new CRD, in which the server accepts what it would refuse in an update.
func unusableCABundle(next *crdmodel.Definition) []problem {
	if len(webhook.ValidateCABundle(field.NewPath("caBundle"), next.WebhookConfig().CABundle)) == 0 {
		return nil
	}
	return []problem{{verdict: verdict.Fine, reason: ReasonInvalidCRD, message: "its caBundle holds no certificate, so the CRD will not be served until one is injected"}}
}

// leftoverWebhook finds the fields of a removed webhook that a server-side apply would leave, since another manager owns them.
func leftoverWebhook(change crdmodel.Comparison) []problem {
	var applied bool
	var others []string
	for _, entry := range change.Live.Metadata.ManagedFields {
		spec := crdmodel.Owned(entry).WithPrefix(fieldpath.FieldNameElement("spec"))
		owned := spec.WithPrefix(fieldpath.FieldNameElement("conversion")).WithPrefix(fieldpath.FieldNameElement("webhook"))
		if entry.Operation == metav1.ManagedFieldsOperationApply && spec.Has(fieldpath.MakePathOrDie("versions")) {
			applied = true
		} else if !owned.Empty() {
			others = append(others, entry.Manager)
		}
	}
	if !change.WebhookRemoved || !applied || len(others) == 0 {
		return nil
	}
	return []problem{{
		verdict: verdict.Incompatible, reason: ReasonInvalidCRD, onlyForApply: true,
		message: fmt.Sprintf("a server-side apply would leave the part of spec.conversion.webhook that %q owns, and the API server refuses that without a webhook", others[0]),
		remedy:  "kubectl svm upgrade takes it out. Or, once nothing else is found, take it out just before the apply",
	}}
}

// webhookRemoval returns the command that takes the conversion webhook out of a CRD, whoever owns its fields.
func webhookRemoval(name string) []string {
	return []string{"kubectl", "patch", "crd", name, "--type=merge", `--patch={"spec":{"conversion":{"strategy":"None","webhook":null}}}`}
}
