package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// CRDs is which CRDs the cluster has.
type CRDs struct {
	names []string
	// err says why names may lack some.
	err error
}

// ListCRDs keeps a failure in its result, for each of its uses to weigh.
func ListCRDs(ctx context.Context, scrape *apiservers.Scrape) CRDs {
	resource := apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")
	whole, err := scrape.CheckLists(ctx, resource, nil)
	if err != nil {
		return CRDs{err: err}
	}
	if whole.Verdict != verdict.Fine {
		return CRDs{err: errors.New(whole.Describe(nil))}
	}
	definitions := pager.Pager[*metav1.PartialObjectMetadataList]{
		List:  scrape.Conns[0].Metadata.Resource(resource).List,
		First: pager.FromEtcd(pager.DefaultLimit),
		// The connection is to one server, which a retry would not bring back.
		Recover: pager.GiveUp,
	}
	var crds CRDs
	err = definitions.Each(ctx, func(page *metav1.PartialObjectMetadataList) {
		for _, definition := range page.Items {
			crds.names = append(crds.names, definition.Name)
		}
	})
	if err != nil {
		return CRDs{err: err}
	}
	return crds
}

// Unserved describes the CRDs that discovery leaves out. Their objects are still stored, out of the API's reach.
func (c CRDs) Unserved(stores []catalog.Resource) (descriptions []string) {
	if c.err != nil {
		return []string{fmt.Sprintf("CRDs that serve no version (%v)", c.err)}
	}
	for _, name := range c.names {
		if !slices.ContainsFunc(stores, func(store catalog.Resource) bool { return store.String() == name }) {
			descriptions = append(descriptions, name+" (its CRD serves no version)")
		}
	}
	return descriptions
}

// Aggregated reports whether a resource is shown to be another server's than kube-apiserver's.
func (c CRDs) Aggregated(resource catalog.Resource) bool {
	return c.err == nil && !crdmodel.IsBuiltIn(resource.GVR.Group) && !slices.Contains(c.names, resource.String())
}
