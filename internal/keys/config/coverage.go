package config

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
)

// Select returns the stores that the file covers, and describes what it covers but the API cannot reach.
// Its arguments are the results of catalog.Stores.
func (c *Config) Select(
	stores []catalog.Resource, unreadable map[schema.GroupVersion]error,
) (covered []catalog.Resource, unreachable []string) {
	for _, store := range stores {
		if c.Covers(store.GVR.GroupResource()) && len(store.MissingVerbs()) == 0 {
			covered = append(covered, store)
		}
	}
	for _, entry := range c.Unserved(stores) {
		unreachable = append(unreachable, entry.String()+" (not served by the API)")
	}
	for version := range unreadable {
		if c.Covers(wildcardOf(version.Group)) {
			unreachable = append(unreachable, version.String()+" (its discovery failed)")
		}
	}
	for _, entry := range c.Entries {
		hasNamedGroup := entry.Group != "" && entry.Group != wildcard
		if entry.Resource == wildcard && hasNamedGroup {
			unreachable = append(unreachable, turnedOff(entry.Group, stores)...)
		}
	}
	if c.Covers(wildcardOf("")) {
		unreachable = append(unreachable, "the API server's own records, such as ranges/servicenodeports (in no discovery document)")
	}
	slices.Sort(unreachable)
	return covered, unreachable
}

// Unserved returns the entries that match no stored resource of the API.
func (c *Config) Unserved(stores []catalog.Resource) []schema.GroupResource {
	served := sets.New(wildcardOf(wildcard))
	for _, store := range stores {
		if len(store.MissingVerbs()) == 0 {
			served.Insert(catalog.Store(store.GVR.GroupResource()), wildcardOf(store.GVR.Group))
		}
	}
	return slices.DeleteFunc(slices.Clone(c.Entries), served.Has)
}

// turnedOff names a built-in group's kinds that the API does not serve. Their objects may still be stored.
func turnedOff(group string, stores []catalog.Resource) []string {
	names := sets.New[string]()
	for known := range scheme.Scheme.AllKnownTypes() {
		kind, isList := strings.CutSuffix(known.Kind, "List")
		servesIt := func(store catalog.Resource) bool { return store.GVR.Group == group && store.Kind == kind }
		if isList && known.Group == group && !slices.ContainsFunc(stores, servesIt) {
			names.Insert(kind + "." + group + " (not served by the API)")
		}
	}
	return names.UnsortedList()
}
