package apply

import (
	"context"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster/poll"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// awaitServed waits until each version is served, or not, as the CRD says.
func (d *definitions) awaitServed(ctx context.Context, written *crdmodel.CRD) error {
	began := d.clock.Now()
	definition := crdmodel.From(written)
	pending := definition.VersionNames()
	return poll.Until(ctx, d.clock, servedInterval, func() (done bool, _ error) {
		pending = slices.DeleteFunc(pending, func(version string) bool {
			_, err := d.metadata.Resource(definition.Resource(version)).List(ctx, metav1.ListOptions{Limit: 1})
			served := !apierrors.IsNotFound(err)
			return served == definition.Serves(version) || apierrors.IsForbidden(err)
		})
		if len(pending) == 0 || d.hasGone(ctx, written) {
			return true, nil
		}
		if d.clock.Since(began) > servedTimeout {
			return false, d.whyNotServed(ctx, written.Name)
		}
		return false, nil
	})
}

// hasGone reports whether a CRD's pending deletion has run.
func (d *definitions) hasGone(ctx context.Context, written *crdmodel.CRD) bool {
	if written.DeletionTimestamp == nil {
		return false
	}
	_, err := d.metadata.Resource(crdmodel.CRDResource()).Get(ctx, written.Name, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

func (d *definitions) whyNotServed(ctx context.Context, name string) error {
	why := "the API server has not loaded the new CRD"
	live, err := d.client.Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		kinds := []apiextensionsv1.CustomResourceDefinitionConditionType{apiextensionsv1.Established, apiextensionsv1.NamesAccepted}
		for _, kind := range kinds {
			if apihelpers.IsCRDConditionFalse(live, kind) {
				why = apihelpers.FindCRDCondition(live, kind).Message
			}
		}
	}
	return refusef("%s was written, but is not served: %s", name, why)
}
