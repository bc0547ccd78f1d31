// Package census counts what is stored: under which key and, where that shows, in
// which version. It reads through the API or straight from etcd, and never writes.
package census

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/catalog"
)

// Pages are small because metadata has annotations, which can hold a copy of the object.
const listPageSize = 100

// Query says which objects to count, and what makes one current.
type Query struct {
	Resource catalog.Resource
	// Namespaces is empty for all of them.
	Namespaces []string
	// Key is zero if any key will do.
	Key apiservers.Key
	// VersionHash is the storageVersionHash, or empty if that is not known.
	VersionHash string
}

// Form is how a value is stored.
type Form struct {
	apiservers.Key `json:",inline"`
	// APIVersion is known only for values that are read from etcd and not encrypted.
	APIVersion string `json:"apiVersion,omitempty"`

	versionHash string
}

// Count is the result of a census.
type Count struct {
	Objects int
	// Forms counts the objects whose form could be told.
	Forms map[Form]int
	// Stale objects are certainly not current. StaleObjects names those that could be singled out.
	Stale        int
	StaleObjects []string
	// Undecided objects may be under another key, for the reason in Doubt.
	Undecided int
	Doubt     string
	// VersionUnseen counts the objects that are not stale as far as could be seen, but whose version could not be.
	VersionUnseen int
}

// VersionHash returns the storageVersionHash that discovery shows for a storage version.
func VersionHash(stored schema.GroupVersionKind) string {
	sum := sha256.Sum256([]byte(stored.Group + "/" + stored.Version + "/" + stored.Kind))
	return base64.StdEncoding.EncodeToString(sum[:8])
}

// singleVersion is true of the core group, where even an encrypted value can only be v1.
func (q Query) singleVersion() bool { return catalog.Store(q.Resource.GVR.GroupResource()).Group == "" }

// names lists the objects, or with firstPage only a few of them.
func (q Query) names(ctx context.Context, client metadata.Interface, firstPage bool) ([]cache.ObjectName, error) {
	var names []cache.ObjectName
	for _, namespace := range q.Resource.Scopes(q.Namespaces) {
		for options := (metav1.ListOptions{Limit: listPageSize}); ; {
			page, err := client.Resource(q.Resource.GVR).Namespace(namespace).List(ctx, options)
			if err != nil {
				return nil, fmt.Errorf("listing %s: %w", q.Resource, err)
			}
			for _, item := range page.Items {
				names = append(names, cache.NewObjectName(item.Namespace, item.Name))
			}
			if firstPage && len(names) > 0 {
				return names, nil
			}
			if options.Continue = page.Continue; options.Continue == "" {
				break
			}
		}
	}
	return names, nil
}
