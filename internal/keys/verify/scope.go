package verify

import (
	"context"
	"slices"
	"time"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

func namedScope(ctx context.Context, gatherer *evidence.Gatherer, options Options) (assurance.Scope, error) {
	scrape, err := gatherer.Scrape(ctx, time.Time{})
	if err != nil {
		return assurance.Scope{}, err
	}
	var crds CRDs
	if slices.ContainsFunc(options.Resources, func(r catalog.Resource) bool { return !crdmodel.IsBuiltIn(r.GVR.Group) }) {
		crds = ListCRDs(ctx, scrape)
	}
	return assurance.Scope{Subjects: options.subjects(options.Resources, crds)}, nil
}

// FileScope returns what Run would look at for the whole of options.File, without counting anything.
func FileScope(ctx context.Context, clients *cluster.Clients, options Options) (assurance.Scope, error) {
	gatherer := evidence.New(clients, options.Etcd)
	return fileScope(ctx, clients, gatherer, options)
}

// fileScope takes in what the file leaves out too, since a value there may still need one of its keys.
// With etcd, a scan of the rest finds those. Through the API, every resource has to be counted.
func fileScope(ctx context.Context, clients *cluster.Clients, gatherer *evidence.Gatherer, options Options) (assurance.Scope, error) {
	scrape, err := gatherer.Scrape(ctx, time.Time{})
	if err != nil {
		return assurance.Scope{}, err
	}
	stores, unreadable, err := clients.Catalog.Stores(ctx)
	if err != nil {
		return assurance.Scope{}, err
	}
	counted, unreachable := options.File.Select(stores, unreadable)
	encrypted := scrape.Encryption().Resources
	for _, store := range stores {
		mustCount := options.Etcd == nil || slices.Contains(encrypted, store.String())
		if mustCount && len(store.MissingVerbs()) == 0 {
			counted = append(counted, store)
		}
	}
	crds := ListCRDs(ctx, scrape)
	scope := assurance.Scope{Subjects: options.subjects(counted, crds), WholeFile: true}
	scope.Unreachable = append(unreachable, crds.Unserved(stores)...)
	scope.Undiscovered = Undiscovered(unreadable, options.File)
	scope.Unserved = UnservedEntries(stores, options.File, options.File)
	return scope, nil
}
