package simulate

import (
	"context"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdvalidation "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/util/webhook"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

// ValidateCRD runs the API server's validation of a create or, if live is not nil, of an update.
// It leaves status.storedVersions out, which a migration changes.
func ValidateCRD(ctx context.Context, manifest, live *crdmodel.CRD) field.ErrorList {
	sent := &crdmodel.CRD{ObjectMeta: metav1.ObjectMeta{Name: manifest.Name}, Spec: manifest.Spec}
	if live != nil {
		sent.ObjectMeta = live.ObjectMeta
		sent.Status = live.Status
	}
	sent.Labels = manifest.Labels
	sent.Annotations = manifest.Annotations
	sent.Status.StoredVersions = []string{crdmodel.From(manifest).Storage().Name}

	next, errs := toInternal(sent)
	if errs != nil {
		return errs
	}
	if live == nil {
		return crdvalidation.ValidateCustomResourceDefinition(ctx, next)
	}
	old, errs := toInternal(live)
	if errs != nil {
		return errs
	}
	return crdvalidation.ValidateCustomResourceDefinitionUpdate(ctx, next, old)
}

func toInternal(crd *crdmodel.CRD) (*apiextensions.CustomResourceDefinition, field.ErrorList) {
	internal := &apiextensions.CustomResourceDefinition{}
	err := apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(crd, internal, nil)
	if err != nil {
		return nil, field.ErrorList{field.InternalError(field.NewPath("spec"), err)}
	}
	return internal, nil
}

// DescribeCRDError spells paths as the file does, and quotes no value that could be a whole schema or certificate.
func DescribeCRDError(err *field.Error) string {
	const longest = 768
	asInFile := strings.NewReplacer(
		"conversion.webhookClientConfig", "conversion.webhook.clientConfig",
		"conversion.conversionReviewVersions", "conversion.webhook.conversionReviewVersions",
		"spec.validation.", "spec.versions[*].schema.",
	)
	shown := *err
	shown.Field = asInFile.Replace(err.Field)
	if _, isText := err.BadValue.(string); !isText {
		shown.BadValue = field.OmitValueType{}
	}
	return safetext.Clip(shown.Error(), longest)
}

// AcceptsCABundle reports whether the server can use a CRD's caBundle. It checks that in an update, but not in a create.
func AcceptsCABundle(definition *crdmodel.Definition) bool {
	return len(webhook.ValidateCABundle(field.NewPath("caBundle"), definition.WebhookConfig().CABundle)) == 0
}
