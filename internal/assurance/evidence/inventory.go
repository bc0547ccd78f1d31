package evidence

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// Inventory counts what is stored, without writing. It calls starting before each resource.
func (g *Gatherer) Inventory(ctx context.Context, scope assurance.Scope, starting func(catalog.Resource)) (assurance.Inventory, error) {
	in, err := g.inventory(ctx, scope, starting)
	if err == nil && in.After.Spread && !in.Before.Spread { // Behind such a balancer, the first count mixed up the servers.
		return g.inventory(ctx, scope, starting)
	}
	return in, err
}

func (g *Gatherer) inventory(ctx context.Context, scope assurance.Scope, starting func(catalog.Resource)) (assurance.Inventory, error) {
	in := assurance.Inventory{Scope: scope, FromEtcd: g.etcd != nil}
	before, err := g.Scrape(ctx, time.Time{})
	if err != nil {
		return in, err
	}
	if in.FromEtcd { // Once, rather than after a timeout for each resource.
		in.EtcdErr = g.CheckEtcd(ctx, before, scope.File)
		if in.EtcdErr != nil {
			return in, ctx.Err()
		}
	}
	var dirs, occupied []string
	for _, s := range scope.Subjects {
		if !scope.LeftOut(s) {
			starting(s.Resource)
		}
		counted, dir := g.count(ctx, scope, s, before.State)
		in.Resources = append(in.Resources, counted)
		if dir != "" {
			dirs = append(dirs, dir)
		}
		// A few objects could all be deleted before the next scan.
		if dir != "" && counted.Count.Objects > sampleSize {
			occupied = append(occupied, dir)
		}
	}
	after, err := g.Scrape(ctx, g.clock.Now())
	if err != nil {
		return in, err
	}
	in.Before, in.After = before.State, after.State
	if in.FromEtcd && scope.AboutKeys() {
		var dir string
		dir, in.ElsewhereErr = g.finder(after, scope.File).identify(ctx)
		if in.ElsewhereErr == nil {
			decoder := g.decoder(in.After, scope.File, scope.Subjects...)
			in.Elsewhere, in.ElsewhereErr = decoder.ScanOutside(ctx, g.etcd, dirs, append(occupied, dir))
		}
	}
	return in, ctx.Err()
}

// count also returns the directory that it read in etcd.
func (g *Gatherer) count(
	ctx context.Context, scope assurance.Scope, s assurance.Subject, state apiservers.State,
) (assurance.Counted, string) {
	s.NameAllStale = true
	o, err := g.observe(ctx, s, time.Time{})
	if err != nil {
		return assurance.Counted{Observation: assurance.Observation{Subject: s, State: state}, Err: err}, ""
	}
	counted := assurance.Counted{Observation: o.Observation}
	var dir string
	if g.etcd != nil {
		counted.Count, dir, counted.Err = g.countInEtcd(ctx, o, scope.File, o.Target())
	} else {
		counted.Count, counted.Err = countThroughAPI(ctx, o.scrape, s, o.Target())
	}
	hasObjectsUnderKey := s.Expect.HasKey() && counted.Count.Objects > 0 && !scope.LeftOut(s)
	if counted.Err == nil && hasObjectsUnderKey {
		counted.Reads, counted.Err = readSample(ctx, o, g.etcd != nil && counted.MayHideSecondSecret())
	}
	if counted.Err == nil && g.etcd != nil && !scope.AboutKeys() && !crdmodel.IsBuiltIn(s.Resource.GVR.Group) {
		counted.Managers, counted.Err = listManagers(ctx, o)
	}
	return counted, dir
}

func listManagers(ctx context.Context, o *observed) ([]crdmodel.Manager, error) {
	if err := requireWholeLists(ctx, o.scrape, o.Subject); err != nil {
		return nil, err
	}
	managers := sets.New[crdmodel.Manager]()
	err := eachPage(ctx, o.scrape.Conns[0].Metadata, o.Subject, func() {}, func(page []metav1.PartialObjectMetadata) bool {
		for _, object := range page {
			managers.Insert(crdmodel.ManagersOutside(object.ManagedFields)...)
		}
		return true
	})
	return managers.UnsortedList(), err
}
