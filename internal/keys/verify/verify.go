// Package verify judges what is stored, without writing. Run says whether an old key or
// version is safe to drop, and Inspect whether everything in etcd or a snapshot can be read.
package verify

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/assurance/evidence"
	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// Options say what to verify.
type Options struct {
	// Resources is empty for all that File covers.
	Resources []catalog.Resource
	// Expect names the new key, unless File does. Without either, only storage versions are verified.
	Expect keyconfig.Expectation
	File   *keyconfig.Config
	Etcd   etcd.Reader
	// WriteKeyProofs come from the Status of earlier migrations.
	WriteKeyProofs []string
	// KeysMayStay is as in assurance.Scope.
	KeysMayStay bool
	// Starting is called before each resource is counted.
	Starting func(catalog.Resource)
}

// Run finds the scope, gathers the evidence, and judges it.
func Run(ctx context.Context, clients *cluster.Clients, options Options) (assurance.Report, error) {
	gatherer := evidence.New(clients, options.Etcd)
	var scope assurance.Scope
	var err error
	if len(options.Resources) == 0 {
		scope, err = fileScope(ctx, clients, gatherer, options)
	} else {
		scope, err = namedScope(ctx, gatherer, options)
	}
	if err != nil {
		return assurance.Report{}, err
	}
	scope.File = options.File
	scope.KeysMayStay = options.KeysMayStay
	scope.Proofs = assurance.ParseWriteKeyProofs(options.WriteKeyProofs)
	inventory, err := gatherer.Inventory(ctx, scope, options.Starting)
	if err != nil {
		return assurance.Report{}, err
	}
	return inventory.Report(), nil
}

// subjects has each store once.
func (o Options) subjects(resources []catalog.Resource, crds CRDs) (subjects []assurance.Subject) {
	seen := map[schema.GroupResource]bool{}
	for _, resource := range resources {
		store := catalog.Store(resource.GVR.GroupResource())
		if seen[store] {
			continue
		}
		seen[store] = true
		subjects = append(subjects, assurance.Subject{
			Resource:   resource,
			Expect:     o.Expect.For(store, o.File),
			Aggregated: crds.Aggregated(resource),
		})
	}
	return subjects
}
