package etcd

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
)

const unknownGroup = "unknown"

// recordDirectories hold the API server's own records, which it stores as if they were in the core group.
var recordDirectories = []string{"ranges/", "masterleases/", "peerserverleases/"}

// Directories returns where a resource may be stored. Most built-in ones leave out their group.
func Directories(resource schema.GroupResource) []string {
	resource = catalog.Store(resource)
	irregular := map[string]string{
		"endpoints":                   "services/endpoints/",
		"ingresses.networking.k8s.io": "ingress/",
		"nodes":                       "minions/",
		"replicationcontrollers":      "controllers/",
		"services":                    "services/specs/",
	}
	if dir, ok := irregular[resource.String()]; ok {
		return []string{dir}
	}
	if resource.Group == "" {
		return []string{resource.Resource + "/"}
	}
	return []string{resource.Group + "/" + resource.Resource + "/", resource.Resource + "/"}
}

// Layout maps the directories of built-in resources to them.
type Layout map[string]schema.GroupResource

// NewLayout knows every kind in k8s.io/api, served or not.
func NewLayout() Layout {
	layout := Layout{}
	for known := range scheme.Scheme.AllKnownTypes() {
		kind, isList := strings.CutSuffix(known.Kind, "List")
		if !isList || kind == "" || known.Group == "extensions" { // That group's kinds are stored as those of their later groups.
			continue
		}
		plural, _ := meta.UnsafeGuessKindToResource(known.GroupVersion().WithKind(kind))
		for _, dir := range Directories(plural.GroupResource()) {
			layout[dir] = catalog.Store(plural.GroupResource())
		}
	}
	return layout
}

// DirectoriesOf returns those of an API group's built-in resources.
func (l Layout) DirectoriesOf(group string) (dirs []string) {
	for dir, resource := range l {
		if resource.Group == group {
			dirs = append(dirs, dir)
		}
	}
	if group == "" {
		dirs = append(dirs, recordDirectories...)
	}
	slices.Sort(dirs)
	return dirs
}

// ResourceOf returns the resource that a path belongs to. An unknown directory
// gets a group that only "*.*" covers. The API server's own records get none: it encrypts them under no rule.
func (l Layout) ResourceOf(path string) (resource schema.GroupResource, isResource bool) {
	first, rest, _ := strings.Cut(path, "/")
	second, _, _ := strings.Cut(rest, "/")
	for _, dir := range []string{first + "/" + second + "/", first + "/"} {
		if resource, ok := l[dir]; ok {
			return resource, true
		}
	}
	switch {
	case slices.Contains(recordDirectories, first+"/"):
		return schema.GroupResource{}, false
	case strings.Contains(first, "."):
		return schema.GroupResource{Group: first, Resource: second}, true
	}
	return schema.GroupResource{Group: unknownGroup, Resource: first}, true
}

// NameOf returns the object that a resource's path stands for.
func (l Layout) NameOf(path string) cache.ObjectName {
	first, rest, _ := strings.Cut(path, "/")
	second, afterSecond, _ := strings.Cut(rest, "/")
	if _, twoParts := l[first+"/"+second+"/"]; twoParts || strings.Contains(first, ".") {
		rest = afterSecond
	}
	if namespace, name, namespaced := strings.Cut(rest, "/"); namespaced {
		return cache.NewObjectName(namespace, name)
	}
	return cache.NewObjectName("", rest)
}
