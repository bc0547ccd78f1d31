package metaclient

import "k8s.io/apimachinery/pkg/util/resourceversion"

// Later reports whether resourceVersion a is known to be later than b. It is false if either cannot be parsed.
func Later(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
