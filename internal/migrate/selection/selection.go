// Package selection turns names, API groups or an EncryptionConfiguration into the resources of a cluster.
package selection

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	crdcheck "github.com/svm-controller/svm-controller/internal/crds/check"
	"github.com/svm-controller/svm-controller/internal/status"
	"github.com/svm-controller/svm-controller/internal/verdict"
	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
)

// ReasonDiscoveryFailed is given for a resource of which it is not known whether it exists.
const ReasonDiscoveryFailed = "DiscoveryFailed"

// Options say what to select: Names, or else Groups, Stale and All, or else what the file in Keys covers.
type Options struct {
	Names, Groups              []string
	Stale, All, IgnoreNotFound bool
	NamespacedOnly             bool // unless named
	Keys                       Keys
	Warn                       func(string) // as for NewResolver
	// CommandLine builds the commands in messages. Stale needs it.
	CommandLine verdict.CommandLine
}

// Result is what was selected, and what was left out.
type Result struct {
	Resources []Resource
	Skipped   []Skipped
	Warnings  []string
}

// Resource is one that was selected or, if it has a Reason, one that was asked for and cannot be had.
type Resource struct {
	Name, Reason, Message string
	GVR                   schema.GroupVersionResource // with a version only if one was named
	Custom, Untrimmed     bool                        // A CRD defines it, and objects may be stored in old versions.
}

// Skipped is a resource that was left out.
type Skipped struct{ Resource, Why string }

type selector struct {
	Options
	Result
	clients  *cluster.Clients
	resolver *Resolver
	cluster  *crdcheck.Cluster
}

// Run selects resources, each store once.
func Run(ctx context.Context, clients *cluster.Clients, o Options) (_ Result, err error) {
	if err := CheckFields(ctx, clients, o.Keys.File); err != nil {
		return Result{}, err
	}
	s := &selector{Options: o, clients: clients, cluster: crdcheck.NewCluster(clients)}
	s.resolver, err = NewResolver(clients, o.Warn)
	if err != nil {
		return Result{}, err
	}
	switch {
	case len(o.Names) > 0:
		err = s.addNamed(ctx)
	case o.All || o.Stale || len(o.Groups) > 0:
		err = s.addGroups(ctx)
	default:
		err = s.addCovered(ctx)
	}
	return s.Result, errors.Join(err, ctx.Err())
}

func (s *selector) add(ctx context.Context, gvr schema.GroupVersionResource) {
	store := catalog.Store(gvr.GroupResource())
	if !slices.ContainsFunc(s.Resources, func(r Resource) bool { return catalog.Store(r.GVR.GroupResource()) == store }) {
		custom, untrimmed := s.cluster.Definition(ctx, gvr.GroupResource())
		s.Resources = append(s.Resources, Resource{Name: gvr.GroupResource().String(), GVR: gvr, Custom: custom, Untrimmed: untrimmed})
	}
}

func (s *selector) skip(name, why string) {
	s.Skipped = append(s.Skipped, Skipped{Resource: name, Why: why})
}

func (s *selector) fail(name, reason, message string) {
	if reason == svmv1.ReasonResourceNotFound && s.IgnoreNotFound {
		s.skip(name, "not in this cluster")
	} else {
		s.Resources = append(s.Resources, Resource{Name: name, Reason: reason, Message: message})
	}
}

func (s *selector) addNamed(ctx context.Context) error {
	for _, name := range splitNames(s.Names) {
		if name == "" || strings.Contains(name, "/") {
			return verdict.InputError{Err: fmt.Errorf("%q is not the name of a resource, such as secrets or widgets.example.com", name)}
		}
		resource, err := s.resolver.resolve(ctx, name)
		switch {
		case err == nil:
			s.add(ctx, resource)
		case meta.IsAmbiguousError(err):
			return verdict.InputError{Err: err}
		case !errors.Is(err, errNoSuchResource):
			s.fail(name, ReasonDiscoveryFailed, err.Error())
		default:
			if why := s.cluster.WhyUnreachable(ctx, resource.GroupResource()); why != "" {
				s.fail(name, svmv1.ReasonNotMigratable, why)
			} else {
				s.fail(name, svmv1.ReasonResourceNotFound, err.Error())
			}
		}
	}
	return nil
}

func (o Options) includesGroup(group string) bool {
	return len(o.Groups) == 0 || slices.ContainsFunc(o.Groups, func(typed string) bool { return groupNamed(typed) == group })
}

func groupNamed(typed string) string {
	if strings.EqualFold(typed, "core") {
		return ""
	}
	return strings.ToLower(typed)
}

func (s *selector) addGroups(ctx context.Context) error {
	stores, unreadable, err := s.resolver.Catalog.Stores(ctx)
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	byName := func(a, b schema.GroupVersion) int { return strings.Compare(a.String(), b.String()) }
	for _, version := range slices.SortedFunc(maps.Keys(unreadable), byName) {
		seen[version.Group] = true
		if len(s.Groups) > 0 && s.includesGroup(version.Group) {
			s.fail(version.String(), ReasonDiscoveryFailed, unreadable[version].Error())
		} else if s.All {
			s.skip(version.String(), "its resources are unknown: "+unreadable[version].Error())
		}
	}
	for _, store := range stores {
		seen[store.GVR.Group] = true
		if !s.Stale && s.includesGroup(store.GVR.Group) {
			s.addStore(ctx, store)
		}
	}
	defined, _ := s.cluster.Resources(ctx) // A user who may not list CRDs still gets all that discovery has.
	for _, resource := range defined {
		served := slices.ContainsFunc(stores, func(store catalog.Resource) bool { return store.GVR.GroupResource() == resource })
		seen[resource.Group] = true
		if !served && !s.Stale && s.includesGroup(resource.Group) {
			s.skip(resource.String(), "the CRD serves no version through which to reach its objects")
		}
	}
	for _, group := range s.Groups {
		if !seen[groupNamed(group)] {
			s.fail(group, svmv1.ReasonResourceNotFound, fmt.Sprintf("the server stores nothing in the API group %q", group))
		}
	}
	if s.Stale {
		return s.addStale(ctx)
	}
	return nil
}

func (s *selector) addStale(ctx context.Context) error {
	crds, err := s.cluster.Status(ctx)
	for _, crd := range crds {
		switch {
		case !s.includesGroup(crd.Resource().Group):
		case crd.BeingDeleted:
			s.skip(crd.Name, "its CRD is being deleted")
		case crd.LostVersion != "":
			repair := s.CommandLine("repair", crd.Name)
			message := fmt.Sprintf("objects are stored in %s, which the CRD no longer has. Run %s", crd.LostVersion, repair)
			s.fail(crd.Name, svmv1.ReasonNotMigratable, message)
		case crd.NeedsMigration() && s.NamespacedOnly && !crd.Namespaced():
			s.skip(crd.Name, "in no namespace")
		case crd.NeedsMigration():
			s.add(ctx, crd.Resource())
		case crd.Error != "":
			s.skip(crd.Name, "it has no old stored version, but its managedFields could not be read")
		}
	}
	return err
}

func (s *selector) addCovered(ctx context.Context) error {
	stores, unreadable, err := s.resolver.Catalog.Stores(ctx)
	if err != nil {
		return err
	}
	covered, unreachable := s.Keys.File.Select(stores, unreadable)
	for _, store := range covered {
		s.addStore(ctx, store)
	}
	for _, what := range unreachable {
		warning := "the file also covers " + what + ", which no migration reaches. Run kubectl svm verify before dropping a key"
		s.Warnings = append(s.Warnings, warning)
	}
	if len(covered) == 0 && !s.IgnoreNotFound {
		s.fail(s.Keys.Path, svmv1.ReasonResourceNotFound, "the server has none of the file's resources")
	}
	return nil
}

// addStore takes a resource that was not named, unless migrating it would be of no use.
func (s *selector) addStore(ctx context.Context, store catalog.Resource) {
	resource := store.GVR.GroupResource()
	isCustom := func() bool {
		custom, _ := s.cluster.Definition(ctx, resource)
		return custom
	}
	switch {
	case len(store.MissingVerbs()) > 0:
		s.skip(store.String(), "not stored, or not writable through the API")
	case store.StorageVersionHash == "" && !isCustom():
		s.skip(store.String(), "its API service reports no storage version. To migrate it all the same, name it")
	case s.NamespacedOnly && !store.Namespaced:
		s.skip(store.String(), "in no namespace")
	case resource == schema.GroupResource{Resource: "events"} && !s.isEncrypted(ctx, resource):
		s.skip(store.String(), "Events expire by themselves, and a write would prolong them. To migrate them all the same, name them")
	default:
		s.add(ctx, resource.WithVersion(""))
	}
}

func (s *selector) isEncrypted(ctx context.Context, resource schema.GroupResource) bool {
	if s.Keys.File != nil {
		_, covered := s.Keys.File.WriteKey(resource)
		return covered
	}
	return s.Keys.Given() || slices.Contains(status.ReadServers(ctx, s.clients).Encrypted, resource.String())
}
