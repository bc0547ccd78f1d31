package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/preflight"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

const concurrentLookups = 8

// planner turns a selection into pending migrations, failed ones, and resources that are left out.
type planner struct {
	selection
	migrationsResult
	spec     svmv1.StorageVersionMigrationSpec
	app      *app
	resolver *resolver
	cluster  *preflight.Cluster
}

func (a *app) selectMigrations(ctx context.Context, s selection, spec svmv1.StorageVersionMigrationSpec) (*migrationsResult, error) {
	p := &planner{app: a, selection: s, spec: spec, migrationsResult: migrationsResult{Migrations: []migration{}}}
	var err error
	if p.resolver, err = connect(a, a.newResolver); err != nil {
		return nil, err
	}
	if p.cluster, err = connect(a, preflight.New); err != nil {
		return nil, err
	}
	switch {
	case len(s.names) > 0:
		err = p.addNamed(ctx)
	case s.all || s.stale || len(s.groups) > 0:
		err = p.addStores(ctx)
	default:
		err = p.addCovered(ctx)
	}
	return &p.migrationsResult, errors.Join(err, ctx.Err())
}

// add plans a migration, unless its store has one already.
func (p *planner) add(ctx context.Context, resource schema.GroupVersionResource) {
	store := catalog.Store(resource.GroupResource())
	if !slices.ContainsFunc(p.Migrations, func(m migration) bool { return catalog.Store(m.spec.Resource.GroupResource()) == store }) {
		m := newMigration(resource, p.spec)
		m.spec.Encryption = p.encryption.expectation(store)
		m.custom, m.untrimmed = p.cluster.Definition(ctx, resource.GroupResource())
		p.Migrations = append(p.Migrations, m)
	}
}

func (p *planner) skip(name, why string) {
	p.Skipped = append(p.Skipped, skipped{Resource: name, Why: why})
}

func (p *planner) fail(name, reason, message string) {
	if reason == svmv1.ReasonResourceNotFound && p.ignoreNotFound {
		p.skip(name, "not in this cluster")
		return
	}
	m := migration{Resource: name, DryRun: p.spec.DryRun}
	m.fail(reason, message)
	p.Migrations = append(p.Migrations, m)
}

func (p *planner) addNamed(ctx context.Context) error {
	for _, name := range strings.Split(strings.Join(p.names, ","), ",") {
		if name == "" || strings.Contains(name, "/") {
			return usageErrorf("%q is not the name of a resource, such as secrets or widgets.example.com", name)
		}
		resource, err := p.resolver.resolve(ctx, name)
		switch {
		case err == nil:
			p.add(ctx, resource)
		case meta.IsAmbiguousError(err):
			return usageError(err)
		case !errors.Is(err, errNoSuchResource):
			p.fail(name, reasonDiscoveryFailed, err.Error())
		default:
			p.failAbsent(ctx, name, resource.GroupResource(), err)
		}
	}
	return nil
}

// failAbsent does not let a CRD that merely serves no version pass for an absent one: its objects are still stored.
func (p *planner) failAbsent(ctx context.Context, name string, resource schema.GroupResource, cause error) {
	if _, untrimmed := p.cluster.Definition(ctx, resource); untrimmed {
		p.fail(name, svmv1.ReasonNotMigratable, "the CRD has old stored versions, but serves no version through which to reach its objects")
		return
	}
	p.fail(name, svmv1.ReasonResourceNotFound, cause.Error())
}

func (p *planner) addStores(ctx context.Context) error {
	stores, unreadable, err := p.resolver.catalog.Stores(ctx)
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, version := range slices.SortedFunc(maps.Keys(unreadable), func(a, b schema.GroupVersion) int { return strings.Compare(a.String(), b.String()) }) {
		seen[version.Group] = true
		if len(p.groups) > 0 && p.includesGroup(version.Group) {
			p.fail(version.String(), reasonDiscoveryFailed, unreadable[version].Error())
		} else if p.all {
			p.skip(version.String(), "its resources are unknown: "+unreadable[version].Error())
		}
	}
	for _, store := range stores {
		seen[store.GVR.Group] = true
		if !p.stale && p.includesGroup(store.GVR.Group) {
			p.addStore(ctx, store)
		}
	}
	defined, _ := p.cluster.Resources(ctx) // Who may not list CRDs still gets all that discovery has.
	for _, resource := range defined {
		served := slices.ContainsFunc(stores, func(store catalog.Resource) bool { return store.GVR.GroupResource() == resource })
		if seen[resource.Group] = true; !served && !p.stale && p.includesGroup(resource.Group) {
			p.skip(resource.String(), "the CRD serves no version through which to reach its objects")
		}
	}
	for _, group := range p.groups {
		if !seen[groupNamed(group)] {
			p.fail(group, svmv1.ReasonResourceNotFound, fmt.Sprintf("the server stores nothing in the API group %q", group))
		}
	}
	if p.stale {
		return p.addStale(ctx)
	}
	return nil
}

func (p *planner) addStore(ctx context.Context, store catalog.Resource) {
	resource := store.GVR.GroupResource()
	isCustom := func() bool {
		custom, _ := p.cluster.Definition(ctx, resource)
		return custom
	}
	switch {
	case len(store.MissingVerbs()) > 0:
		p.skip(store.String(), "not stored, or not writable through the API")
	case store.StorageVersionHash == "" && !isCustom():
		p.skip(store.String(), "its API service reports no storage version. To migrate it all the same, name it")
	case len(p.spec.Namespaces) > 0 && !store.Namespaced:
		p.skip(store.String(), "in no namespace")
	case resource == schema.GroupResource{Resource: "events"} && !p.isEncrypted(ctx, resource):
		p.skip(store.String(), "Events expire by themselves, and a write would prolong them. To migrate them all the same, name them")
	default:
		p.add(ctx, resource.WithVersion(""))
	}
}

func (p *planner) addStale(ctx context.Context) error {
	survey, err := p.cluster.Survey(ctx)
	for _, crd := range survey {
		switch {
		case !p.includesGroup(crd.Resource().Group):
		case crd.NeedsMigration() && len(p.spec.Namespaces) > 0 && !crd.Namespaced():
			p.skip(crd.Name, "in no namespace")
		case crd.NeedsMigration():
			p.add(ctx, crd.Resource())
		case crd.Error != "":
			p.skip(crd.Name, "it has no old stored version, but its managedFields could not be read")
		}
	}
	return err
}
