package storage

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/svm-controller/svm-controller/internal/catalog"
)

// Directories returns where a resource may be stored. Most built-in ones leave out their group.
func Directories(resource schema.GroupResource) []string {
	resource = catalog.Store(resource)
	irregular := map[string]string{
		"endpoints":                   "services/endpoints",
		"ingresses.networking.k8s.io": "ingress",
		"nodes":                       "minions",
		"replicationcontrollers":      "controllers",
		"services":                    "services/specs",
	}
	if dir, ok := irregular[resource.String()]; ok {
		return []string{dir + "/"}
	}
	if resource.Group == "" {
		return []string{resource.Resource + "/"}
	}
	return []string{resource.Group + "/" + resource.Resource + "/", resource.Resource + "/"}
}
