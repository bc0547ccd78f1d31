// Package verify is the operation that says, without writing, whether an old key or version is safe to drop.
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
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/evidence"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// Options say what to verify.
type Options struct {
	// Resources is empty for all that File covers.
	Resources []catalog.Resource
	// Expect names the new key, unless File does. Without either, only storage versions are verified.
	Expect encryption.Expectation
	File   *encryption.Config
	Etcd   storage.EtcdConfig
	Clock  clock.Clock
	// Starting is called before each resource is counted.
	Starting func(catalog.Resource)
}

// Run finds the scope, gathers the evidence, and judges it.
func Run(ctx context.Context, config *rest.Config, options Options) (assurance.Report, error) {
	gatherer, err := evidence.New(config, options.Etcd, options.Clock)
	if err != nil {
		return assurance.Report{}, err
	}
	defer func() { _ = gatherer.Close() }()
	scope := assurance.Scope{Subjects: options.subjects(options.Resources)}
	if len(options.Resources) == 0 {
		if scope, err = fileScope(ctx, config, gatherer, options); err != nil {
			return assurance.Report{}, err
		}
	}
	inventory, err := gatherer.Inventory(ctx, scope, options.Starting)
	if err != nil {
		return assurance.Report{}, err
	}
	return inventory.Report(), nil
}

// subjects has each store once.
func (o Options) subjects(resources []catalog.Resource) (subjects []assurance.Subject) {
	seen := map[schema.GroupResource]bool{}
	for _, resource := range resources {
		if store := catalog.Store(resource.GVR.GroupResource()); !seen[store] {
			seen[store], subjects = true, append(subjects, assurance.Subject{Resource: resource, Expect: o.Expect.For(store, o.File)})
		}
	}
	return subjects
}

// fileScope also takes in what the servers encrypt and the file leaves out: loading the file would make that unreadable.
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
	covered, unreachable := options.File.Select(stores, unreadable)
	encrypted := scrape.Encryption().Resources
	for _, store := range stores {
		if slices.Contains(encrypted, store.String()) && len(store.MissingVerbs()) == 0 {
			covered = append(covered, store)
		}
	}
	if options.File.HasWildcard() {
		unreachable = append(unreachable, unservedCRDs(ctx, scrape.Conns[0].Metadata, options.File, stores)...)
	}
	return assurance.Scope{Subjects: options.subjects(covered), File: options.File, Unreachable: unreachable}, nil
}

// unservedCRDs names the covered CRDs that discovery leaves out. Their objects are still stored.
func unservedCRDs(ctx context.Context, api metadata.Interface, file *encryption.Config, stores []catalog.Resource) (names []string) {
	crds, err := api.Resource(apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")).List(ctx, metav1.ListOptions{})
	if err != nil {
		return []string{fmt.Sprintf("CRDs that serve no version (%v)", err)}
	}
	for _, crd := range crds.Items {
		_, covered := file.WriteKey(schema.ParseGroupResource(crd.Name))
		if covered && !slices.ContainsFunc(stores, func(store catalog.Resource) bool { return store.String() == crd.Name }) {
			names = append(names, crd.Name+" (its CRD serves no version)")
		}
	}
	return names
}
