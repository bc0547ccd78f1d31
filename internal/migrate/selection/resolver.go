package selection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// errNoSuchResource means that the cluster certainly has no resource of that name.
var errNoSuchResource = errors.New("the server has no resource")

// Resolver turns what people type (secret, Secrets, deploy, widgets.v1.example.com) into resources, as kubectl does.
type Resolver struct {
	Catalog *catalog.Catalog
	Names   []string // every resource that can be written, as resource.group
	mapper  meta.RESTMapper
	unknown map[string]error // groups whose discovery failed
}

// NewResolver reads discovery. Later it calls warn for a short name that several resources have.
func NewResolver(clients *cluster.Clients, warn func(string)) (*Resolver, error) {
	cached := memory.NewMemCacheClient(clients.Discovery)
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(cached)
	r := &Resolver{
		Catalog: clients.Catalog,
		mapper:  restmapper.NewShortcutExpander(mapper, cached, warn),
		unknown: map[string]error{},
	}
	lists, err := cached.ServerPreferredResources()
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return nil, fmt.Errorf("cannot read the cluster's resources: %w", err)
	}
	for version, cause := range failed {
		r.unknown[version.Group] = cause
	}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists) {
		group := schema.FromAPIVersionAndKind(list.GroupVersion, "").Group
		for _, resource := range list.APIResources {
			r.Names = append(r.Names, schema.GroupResource{Group: group, Resource: resource.Name}.String())
		}
	}
	slices.Sort(r.Names)
	return r, nil
}

// Stored returns the resources that names stand for. Unless all of them are stored in etcd, it fails.
func (r *Resolver) Stored(ctx context.Context, names []string) ([]catalog.Resource, error) {
	var resources []catalog.Resource
	for _, name := range splitNames(names) {
		if name == "" {
			return nil, verdict.InputError{Err: errors.New("a resource's name is empty")}
		}
		gvr, err := r.resolve(ctx, name)
		if errors.Is(err, errNoSuchResource) || meta.IsAmbiguousError(err) {
			return nil, verdict.InputError{Err: err}
		}
		if err != nil {
			return nil, err
		}
		resource, err := r.Catalog.Lookup(ctx, gvr)
		if err != nil {
			return nil, err
		}
		if len(resource.MissingVerbs()) > 0 {
			return nil, verdict.InputError{Err: fmt.Errorf("%s is not stored in etcd", resource)}
		}
		resources = append(resources, resource)
	}
	return resources, nil
}

func splitNames(names []string) (split []string) {
	for _, name := range names {
		split = append(split, strings.Split(name, ",")...)
	}
	return split
}

// resolve returns the resource that name stands for. The version is set only if name has one.
func (r *Resolver) resolve(ctx context.Context, name string) (schema.GroupVersionResource, error) {
	versioned, typed := schema.ParseResourceArg(strings.ToLower(name))
	if versioned != nil {
		if found, err := r.mapper.ResourceFor(*versioned); err == nil {
			return found, nil
		}
	}
	found, err := r.mapper.ResourceFor(typed.WithVersion(""))
	if err == nil {
		return found.GroupResource().WithVersion(""), nil
	}
	if meta.IsNoMatchError(err) {
		err = r.explainAbsence(ctx, name, typed)
	}
	return typed.WithVersion(""), err
}

func (r *Resolver) explainAbsence(ctx context.Context, name string, typed schema.GroupResource) error {
	for group, cause := range r.unknown {
		if strings.HasSuffix("."+typed.Group, "."+group) {
			return fmt.Errorf("cannot tell whether %q exists, because discovery of %s failed: %w", name, group, cause)
		}
	}
	if nearest := r.Catalog.Nearest(ctx, typed); nearest != "" {
		return fmt.Errorf("%w %q: did you mean %s?", errNoSuchResource, name, nearest)
	}
	return fmt.Errorf("%w %q", errNoSuchResource, name)
}
