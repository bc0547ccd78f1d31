package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

const requestTimeout = 30 * time.Second

// Catalog reads discovery. It caches nothing, so its answers are as fresh as the server's.
type Catalog struct {
	discovery *discovery.DiscoveryClient
}

// New returns a catalog of the cluster at config.
func New(config *rest.Config) (*Catalog, error) {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return NewForClient(config, client)
}

// NewForClient is New over an existing HTTP client.
func NewForClient(config *rest.Config, client *http.Client) (*Catalog, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.RateLimiter = nil
	discoveryClient, err := discovery.NewDiscoveryClientForConfigAndClient(config, client)
	return &Catalog{discovery: discoveryClient}, err
}

// NotFoundError says that discovery does not list a resource.
type NotFoundError struct {
	Resource schema.GroupVersionResource
}

func (e *NotFoundError) Error() string {
	if e.Resource.Version != "" {
		return fmt.Sprintf("the API server does not serve %s in version %s", e.Resource.GroupResource(), e.Resource.Version)
	}
	return fmt.Sprintf("the API server does not serve %s", e.Resource.GroupResource())
}

// Lookup finds a resource in the given version or, without one, in the most
// preferred version that has it. It reads only that group's documents, so a
// broken APIService elsewhere does not matter. A missing resource gives a *NotFoundError.
func (c *Catalog) Lookup(ctx context.Context, want schema.GroupVersionResource) (Resource, error) {
	versions := []string{want.Version}
	if want.Version == "" {
		var err error
		versions, err = c.versions(ctx, want.Group)
		if err != nil {
			return Resource{}, err
		}
	}
	for _, version := range versions {
		resources, err := c.resources(ctx, schema.GroupVersion{Group: want.Group, Version: version})
		if err != nil {
			return Resource{}, err
		}
		if i := slices.IndexFunc(resources, func(r Resource) bool { return r.GVR.Resource == want.Resource }); i >= 0 {
			return resources[i], nil
		}
	}
	return Resource{}, &NotFoundError{Resource: want}
}

// Stores lists each resource once, in its preferred version and sorted by name,
// including those that cannot be migrated (see MissingVerbs). Group versions
// whose discovery failed are in unreadable.
func (c *Catalog) Stores(ctx context.Context) (stores []Resource, unreadable map[schema.GroupVersion]error, err error) {
	var groups metav1.APIGroupList
	if err := c.get(ctx, "/apis", func(body []byte) error { return json.Unmarshal(body, &groups) }); err != nil {
		return nil, nil, err
	}
	versions := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range groups.Groups {
		for _, version := range byPreference(group) {
			versions = append(versions, schema.GroupVersion{Group: group.Name, Version: version})
		}
	}
	unreadable = map[schema.GroupVersion]error{}
	seen := map[schema.GroupResource]bool{}
	for _, version := range versions {
		resources, err := c.resources(ctx, version)
		if err != nil {
			unreadable[version] = err
		}
		for _, resource := range resources {
			if store := Store(resource.GVR.GroupResource()); !seen[store] {
				seen[store] = true
				stores = append(stores, resource)
			}
		}
	}
	slices.SortFunc(stores, func(a, b Resource) int { return cmp.Compare(a.String(), b.String()) })
	return stores, unreadable, ctx.Err()
}

// Nearest returns the served resource whose name is most like want, or "" when none is close.
func (c *Catalog) Nearest(ctx context.Context, want schema.GroupResource) string {
	stores, _, _ := c.Stores(ctx) // A hint is optional, and partial discovery still gives one.
	return NearestIn(stores, want)
}

// NearestIn is Nearest among the given stores.
func NearestIn(stores []Resource, want schema.GroupResource) string {
	name := strings.ToLower(want.String())
	plural := strings.ToLower(want.Resource)
	mostMistakes := max(len(plural)/2, 2)
	nearest := ""
	best := mostMistakes + 1
	for _, store := range stores {
		inName := levenshtein.ComputeDistance(name, store.String())
		// A slip in the group counts as one mistake, however long the group's name is.
		inPlural := levenshtein.ComputeDistance(plural, store.GVR.Resource) + 1
		if distance := min(inName, inPlural); distance < best {
			nearest = store.String()
			best = distance
		}
	}
	return nearest
}

func (c *Catalog) versions(ctx context.Context, name string) ([]string, error) {
	if name == "" {
		return []string{"v1"}, nil
	}
	var group metav1.APIGroup
	err := c.get(ctx, groupPath(name), func(body []byte) error { return json.Unmarshal(body, &group) })
	return byPreference(group), err
}

func byPreference(group metav1.APIGroup) []string {
	var versions []string
	for _, entry := range append([]metav1.GroupVersionForDiscovery{group.PreferredVersion}, group.Versions...) {
		if entry.Version != "" && !slices.Contains(versions, entry.Version) {
			versions = append(versions, entry.Version)
		}
	}
	return versions
}

// resources reads the per-version document, the only one that has storageVersionHash.
func (c *Catalog) resources(ctx context.Context, version schema.GroupVersion) ([]Resource, error) {
	var list metav1.APIResourceList
	err := c.get(ctx, groupPath(version.Group)+"/"+version.Version, func(body []byte) error { return json.Unmarshal(body, &list) })
	return resourcesIn(version, &list), err
}

// get treats an absent document as an empty one.
func (c *Catalog) get(ctx context.Context, path string, decode func([]byte) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := c.discovery.RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").MaxRetries(0).Do(ctx)
	err := result.Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil {
		body, _ := result.Raw()
		err = decode(body)
	}
	if err != nil {
		return fmt.Errorf("discovery of %s: %w", path, err)
	}
	return nil
}
