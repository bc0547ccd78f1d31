package verify

import (
	"context"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/proof"
)

// verify is about the named resources, or without any about the whole file.
func (o *options) verify(ctx context.Context, config *rest.Config, all *catalog.Catalog, named []catalog.Resource, starting func(catalog.Resource)) (*proof.Report, error) {
	prover, err := proof.New(config, o.etcd)
	if err != nil {
		return nil, err
	}
	defer prover.Close()
	var scope proof.Scope
	for _, resource := range named {
		o.add(&scope, resource)
	}
	if len(named) == 0 {
		if err := o.addFile(ctx, config, &scope, all, prover); err != nil {
			return nil, err
		}
	}
	return prover.Verify(ctx, scope, func(s proof.Subject) { starting(s.Resource) })
}

func (o *options) add(scope *proof.Scope, resource catalog.Resource) {
	store := catalog.Store(resource.GVR.GroupResource())
	if !slices.ContainsFunc(scope.Subjects, func(s proof.Subject) bool { return catalog.Store(s.Resource.GVR.GroupResource()) == store }) {
		scope.Subjects = append(scope.Subjects, proof.Subject{Resource: resource, Expect: proof.Expectation(o.keys.For(store))})
	}
}

// addFile also takes in what the servers encrypt and the file leaves out: loading the file would make that unreadable.
func (o *options) addFile(ctx context.Context, config *rest.Config, scope *proof.Scope, resources *catalog.Catalog, prover *proof.Prover) error {
	stores, unreadable, err := resources.Stores(ctx)
	if err != nil {
		return err
	}
	encrypted, err := prover.EncryptedResources(ctx)
	if err != nil {
		return err
	}
	covered, unreachable := o.keys.File.Select(stores, unreadable)
	scope.File, scope.Unreachable = o.keys.File, unreachable
	for _, store := range covered {
		o.add(scope, store)
	}
	for _, store := range stores {
		if slices.Contains(encrypted, store.String()) && len(store.MissingVerbs()) == 0 {
			o.add(scope, store)
		}
	}
	if scope.File.HasWildcard() {
		scope.Unreachable = append(scope.Unreachable, o.unservedCRDs(ctx, config, stores)...)
	}
	return nil
}

// unservedCRDs names the covered CRDs that discovery leaves out. Their objects are still stored.
func (o *options) unservedCRDs(ctx context.Context, config *rest.Config, stores []catalog.Resource) (names []string) {
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return []string{err.Error()}
	}
	crds, err := client.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")).List(ctx, metav1.ListOptions{})
	if err != nil {
		return []string{fmt.Sprintf("CRDs that serve no version (%v)", err)}
	}
	for _, crd := range crds.Items {
		_, covered := o.keys.File.WriteKey(schema.ParseGroupResource(crd.Name))
		if covered && !slices.ContainsFunc(stores, func(store catalog.Resource) bool { return store.String() == crd.Name }) {
			names = append(names, crd.Name+" (its CRD serves no version)")
		}
	}
	return names
}
