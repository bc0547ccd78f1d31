// Package catalog tells, from discovery, which resources exist and where their objects are stored.
package catalog

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource is one resource, as one API version serves it.
type Resource struct {
	GVR        schema.GroupVersionResource
	Kind       string
	Namespaced bool
	Verbs      []string
	// HasStatus tells whether there is a status subresource that can be patched.
	HasStatus bool
	// StorageVersionHash is empty when the resource is not stored, or its storage version is not served.
	StorageVersionHash string
	// Aliases serve the same stored objects from other groups.
	Aliases []schema.GroupVersionResource
}

// String returns the name that kubectl takes, such as deployments.apps.
func (r Resource) String() string { return r.GVR.GroupResource().String() }

// MissingVerbs returns the verbs that a migration needs and the resource lacks.
func (r Resource) MissingVerbs() []string {
	return slices.DeleteFunc([]string{"get", "list", "patch"}, func(verb string) bool { return slices.Contains(r.Verbs, verb) })
}

// Scopes returns the namespaces to list for the wanted ones, where "" stands for all.
func (r Resource) Scopes(wanted []string) []string {
	if len(wanted) == 0 || !r.Namespaced {
		return []string{metav1.NamespaceAll}
	}
	return wanted
}

// Path returns the URL path of the collection in a namespace, or in all of them.
func Path(gvr schema.GroupVersionResource, namespace string) string {
	path := groupPath(gvr.Group) + "/" + gvr.Version
	if namespace != "" {
		path += "/namespaces/" + namespace
	}
	return path + "/" + gvr.Resource
}

// Store returns the name under which a resource's objects are stored. It
// differs from the resource only for Events, which two groups serve.
func Store(resource schema.GroupResource) schema.GroupResource {
	if resource == eventsAlias().GroupResource() {
		return schema.GroupResource{Resource: resource.Resource}
	}
	return resource
}

func eventsAlias() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "events.k8s.io", Version: "v1", Resource: "events"}
}

func groupPath(group string) string {
	if group == "" {
		return "/api"
	}
	return "/apis/" + group
}

// resourcesIn returns a discovery document's resources, without subresources.
func resourcesIn(version schema.GroupVersion, list *metav1.APIResourceList) []Resource {
	var resources []Resource
	for _, entry := range list.APIResources {
		if strings.Contains(entry.Name, "/") {
			continue
		}
		resource := Resource{
			GVR:                version.WithResource(entry.Name),
			Kind:               entry.Kind,
			Namespaced:         entry.Namespaced,
			Verbs:              entry.Verbs,
			StorageVersionHash: entry.StorageVersionHash,
			HasStatus: slices.ContainsFunc(list.APIResources, func(sub metav1.APIResource) bool {
				return sub.Name == entry.Name+"/status" && slices.Contains(sub.Verbs, "patch")
			}),
		}
		if resource.GVR.GroupResource() == Store(eventsAlias().GroupResource()) {
			resource.Aliases = []schema.GroupVersionResource{eventsAlias()}
		}
		resources = append(resources, resource)
	}
	return resources
}
