package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/evidence"
)

// FileScope returns what Run would look at for the whole of options.File, without counting anything.
func FileScope(ctx context.Context, config *rest.Config, options Options) (assurance.Scope, error) {
	gatherer, err := evidence.New(config, options.Etcd, options.Clock)
	if err != nil {
		return assurance.Scope{}, err
	}
	defer func() { _ = gatherer.Close() }()
	return fileScope(ctx, config, gatherer, options)
}

// fileScope takes in what the file leaves out too, since a value there may still need one of its keys.
// With etcd, a scan of the rest finds those. Through the API, every resource has to be counted.
func fileScope(ctx context.Context, config *rest.Config, gatherer *evidence.Gatherer, options Options) (assurance.Scope, error) {
	scrape, err := gatherer.Scrape(ctx, time.Time{})
	if err != nil {
		return assurance.Scope{}, err
	}
	discovery, err := catalog.New(config)
	if err != nil {
		return assurance.Scope{}, err
	}
	stores, unreadable, err := discovery.Stores(ctx)
	if err != nil {
		return assurance.Scope{}, err
	}
	counted, unreachable := options.File.Select(stores, unreadable)
	encrypted := scrape.Encryption().Resources
	for _, store := range stores {
		if len(store.MissingVerbs()) == 0 && (len(options.Etcd.Servers) == 0 || slices.Contains(encrypted, store.String())) {
			counted = append(counted, store)
		}
	}
	scope := assurance.Scope{Subjects: options.subjects(counted), WholeFile: true}
	scope.Unreachable = append(unreachable, unservedCRDs(ctx, scrape.Conns[0].Metadata, stores)...)
	for _, entry := range options.File.Unserved(stores) {
		unserved := assurance.UnservedEntry{Entry: entry}
		// A slip matters only if it leaves the resource that was meant without a rule.
		if nearest := catalog.NearestIn(stores, entry); nearest != "" && !options.File.Covers(schema.ParseGroupResource(nearest)) {
			unserved.Nearest = nearest
		}
		scope.Unserved = append(scope.Unserved, unserved)
	}
	return scope, nil
}

// unservedCRDs names the CRDs that discovery leaves out. Their objects are still stored.
func unservedCRDs(ctx context.Context, api metadata.Interface, stores []catalog.Resource) (names []string) {
	crds, err := api.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")).List(ctx, metav1.ListOptions{})
	if err != nil {
		return []string{fmt.Sprintf("CRDs that serve no version (%v)", err)}
	}
	for _, crd := range crds.Items {
		if !slices.ContainsFunc(stores, func(store catalog.Resource) bool { return store.String() == crd.Name }) {
			names = append(names, crd.Name+" (its CRD serves no version)")
		}
	}
	return names
}
