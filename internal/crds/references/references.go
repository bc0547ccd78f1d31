// Package references finds what names a custom resource's version from outside. It moves ownerReferences and
// the records that Helm keeps of its releases, and only names admission configuration. table.go has every place.
package references

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
)

const atOnce = 8

// Holder is an object that holds a reference.
type Holder struct {
	Resource schema.GroupVersionResource
	Name     cache.ObjectName
}

func (h Holder) String() string { return h.Resource.GroupResource().String() + " " + h.Name.String() }

// IsGone reports whether an error says that the object has been deleted.
func (h Holder) IsGone(err error) bool { return apierror.IsGone(err, h.Resource.Resource, h.Name.Name) }

// Child has an ownerReference to a version that is not served, or IsHalfMoved.
type Child struct {
	Holder
	Version string
}

// IsHalfMoved reports whether this is a holder of any kind, a record too, whose move was interrupted. It has no Version.
func (c Child) IsHalfMoved() bool { return c.Version == "" }

// Record is one revision of a Helm release.
type Record struct {
	Holder
	// Release is NAMESPACE/NAME.
	Release string
	// Objects are those of its manifest and hooks whose version is not served. It has none if only its copy of the CRD is out of date.
	Objects []*unstructured.Unstructured
}

// Records are of any number of releases.
type Records []Record

// WithObjects leaves out the records in which only the copy of the CRD is out of date.
func (r Records) WithObjects() Records {
	return slices.DeleteFunc(slices.Clone(r), func(record Record) bool { return len(record.Objects) == 0 })
}

// Has reports whether a holder is one of the records.
func (r Records) Has(holder Holder) bool {
	return slices.ContainsFunc(r, func(record Record) bool { return record.Holder == holder })
}

// Releases returns the names of the releases, sorted.
func (r Records) Releases() []string {
	names := sets.New[string]()
	for _, record := range r {
		names.Insert(record.Release)
	}
	return sets.List(names)
}

// Versions returns those of the records' objects, sorted.
func (r Records) Versions() []string {
	versions := sets.New[string]()
	for _, record := range r {
		for _, object := range record.Objects {
			versions.Insert(object.GroupVersionKind().Version)
		}
	}
	return sets.List(versions)
}

// To is all that names a version which one CRD does not serve.
type To struct {
	Children []Child
	Records  Records
}

// Except returns the holders that name any other version than this one.
func (t To) Except(version string) To {
	inOtherVersion := func(object *unstructured.Unstructured) bool { return object.GroupVersionKind().Version != version }
	children := slices.DeleteFunc(slices.Clone(t.Children), func(child Child) bool { return child.Version == version })
	records := slices.DeleteFunc(slices.Clone(t.Records), func(record Record) bool {
		return !slices.ContainsFunc(record.Objects, inOtherVersion)
	})
	return To{Children: children, Records: records}
}

// Holders returns each holder once.
func (t To) Holders() []Holder {
	var holders []Holder
	for _, child := range t.Children {
		holders = append(holders, child.Holder)
	}
	for _, record := range t.Records {
		holders = append(holders, record.Holder)
	}
	slices.SortFunc(holders, func(a, b Holder) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(holders)
}

// Client reads and writes the holders.
type Client struct{ clients *cluster.Clients }

// New returns a Client that uses these clients.
func New(clients *cluster.Clients) *Client { return &Client{clients: clients} }

func (c *Client) get(ctx context.Context, holder Holder) (*unstructured.Unstructured, error) {
	client := c.clients.Dynamic.Resource(holder.Resource).Namespace(holder.Name.Namespace)
	return apierror.Retried(ctx, func() (*unstructured.Unstructured, error) {
		return client.Get(ctx, holder.Name.Name, metav1.GetOptions{})
	})
}
