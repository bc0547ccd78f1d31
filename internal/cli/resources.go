package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/svm-controller/svm-controller/internal/catalog"
)

// errNoSuchResource means that the cluster certainly has no resource of that name.
var errNoSuchResource = errors.New("the server has no resource")

// resolver turns what people type (secret, Secrets, deploy, widgets.v1.example.com) into resources, as kubectl does.
type resolver struct {
	mapper  meta.RESTMapper
	catalog *catalog.Catalog
	names   []string         // every resource that can be written, as resource.group
	unknown map[string]error // groups whose discovery failed
}

func (a *app) newResolver(config *rest.Config) (*resolver, error) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClient(client)
	r := &resolver{unknown: map[string]error{}}
	if r.catalog, err = catalog.New(config); err != nil {
		return nil, err
	}
	lists, err := cached.ServerPreferredResources()
	if failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err); partial {
		for version, cause := range failed {
			r.unknown[version.Group] = cause
		}
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the cluster's resources: %w", err)
	}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists) {
		group := schema.FromAPIVersionAndKind(list.GroupVersion, "").Group
		for _, resource := range list.APIResources {
			r.names = append(r.names, schema.GroupResource{Group: group, Resource: resource.Name}.String())
		}
	}
	slices.Sort(r.names)
	r.mapper = restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(cached), cached, func(warning string) {
		fmt.Fprintf(a.ErrOut, "warning: %s\n", safeText(warning))
	})
	return r, nil
}

// resolve returns the resource that name stands for. The version is set only if name has one.
func (r *resolver) resolve(ctx context.Context, name string) (schema.GroupVersionResource, error) {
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

func (r *resolver) explainAbsence(ctx context.Context, name string, typed schema.GroupResource) error {
	for group, cause := range r.unknown {
		if strings.HasSuffix("."+typed.Group, "."+group) {
			return fmt.Errorf("cannot tell whether %q exists, because discovery of %s failed: %w", name, group, cause)
		}
	}
	if nearest := r.catalog.Nearest(ctx, typed); nearest != "" {
		return fmt.Errorf("%w %q: did you mean %s?", errNoSuchResource, name, nearest)
	}
	return fmt.Errorf("%w %q", errNoSuchResource, name)
}

// completeResources completes the RESOURCE arguments of a command.
func (a *app) completeResources(_ *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	r, err := connect(a, a.newResolver)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return completions(r.names, args, prefix), cobra.ShellCompDirectiveNoFileComp
}

func completions(names, typed []string, prefix string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, prefix) || slices.Contains(typed, name) || safeText(name) != name
	})
}
