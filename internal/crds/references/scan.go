// Package references finds and moves what names a custom resource's version from outside: ownerReferences, and Helm's release records.
package references

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster"
	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/crds/helmrecord"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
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

// Child has an ownerReference to a version that is not served. Version is empty for any holder, a record too, whose move was interrupted.
type Child struct {
	Holder
	Version string
}

// Record is one revision of a Helm release.
type Record struct {
	Holder
	// Release is NAMESPACE/NAME.
	Release string
	// Objects are those of its manifest and hooks whose version is not served. It has none if only its copy of the CRD is out of date.
	Objects []*unstructured.Unstructured
}

// To is all that names a version which one CRD does not serve.
type To struct {
	Children []Child
	Records  []Record
}

// Holders returns each holder once.
func (t To) Holders() (holders []Holder) {
	for _, child := range t.Children {
		holders = append(holders, child.Holder)
	}
	for _, record := range t.Records {
		holders = append(holders, record.Holder)
	}
	slices.SortFunc(holders, func(a, b Holder) int { return cmp.Compare(a.String(), b.String()) })
	return slices.Compact(holders)
}

// Found is the result of a scan.
type Found struct {
	// ByCRD is keyed by the CRD's name.
	ByCRD map[string]To
	// Forbidden and Unreadable name the resources and records that were not seen.
	Forbidden, Unreadable []string
	// Doubts say why a list may not have been whole. There is one of each kind.
	Doubts []verdict.Finding
}

// Vouch finds out whether the lists of a resource in kube-apiserver's own etcd are whole.
type Vouch func(context.Context, schema.GroupVersionResource) verdict.Finding

// Client reads and writes the holders.
type Client struct {
	catalog  *catalog.Catalog
	metadata *metaclient.Client
	objects  dynamic.Interface
}

// New returns a Client that uses these clients.
func New(clients *cluster.Clients) *Client {
	return &Client{catalog: clients.Catalog, metadata: clients.Direct, objects: clients.Dynamic}
}

type scan struct {
	*Client
	byKind map[schema.GroupKind]*crdmodel.Definition
	byName map[string]*crdmodel.Definition
	groups []string
	vouch  Vouch
	// custom has the names of all CRDs.
	custom sets.Set[string]

	mu    sync.Mutex
	found Found
}

// Scan lists the metadata of every resource, and reads Helm's records, for references to versions that the definitions do not serve.
// vouch may be nil.
func (c *Client) Scan(ctx context.Context, definitions []*crdmodel.Definition, vouch Vouch) (Found, error) {
	s := &scan{Client: c, vouch: vouch, custom: sets.New[string](), byKind: map[schema.GroupKind]*crdmodel.Definition{}, byName: map[string]*crdmodel.Definition{}, found: Found{ByCRD: map[string]To{}}}
	if len(definitions) == 0 {
		return s.found, nil
	}
	for _, d := range definitions {
		s.byKind[d.Kind()], s.byName[d.Metadata.Name], s.groups = d, d, append(s.groups, d.Spec.Group)
	}
	s.groups = slices.Compact(slices.Sorted(slices.Values(s.groups)))
	stores, unreadable, err := c.discover(ctx)
	if err != nil {
		return Found{}, err
	}
	for version, err := range unreadable {
		s.note(version.String(), err)
	}
	crds := apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")
	s.note(crds.GroupResource().String(), s.each(ctx, crds, metaclient.FirstPageToken(), func(object *metav1.ObjectMeta) { s.custom.Insert(object.Name) }))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, store := range stores {
		// Events own nothing and expire, and can be very many.
		if len(store.MissingVerbs()) == 0 && store.String() != "events" {
			group.Go(func() error { s.note(store.String(), s.list(ctx, store.GVR)); return nil })
		}
	}
	err = errors.Join(group.Wait(), ctx.Err())
	for _, to := range s.found.ByCRD {
		slices.SortFunc(to.Children, func(a, b Child) int { return cmp.Compare(a.String(), b.String()) })
		slices.SortFunc(to.Records, func(a, b Record) int { return cmp.Compare(a.String(), b.String()) })
	}
	slices.Sort(s.found.Forbidden)
	slices.Sort(s.found.Unreadable)
	s.found.Forbidden, s.found.Unreadable = slices.Compact(s.found.Forbidden), slices.Compact(s.found.Unreadable)
	return s.found, err
}

// discover returns the resources that can hold a reference, and the API versions that did not say which they have.
func (c *Client) discover(ctx context.Context) (stores []catalog.Resource, unreadable map[schema.GroupVersion]error, err error) {
	// The last try's results are the answer, whether or not it failed.
	_ = apierror.Retry(ctx, func() error {
		stores, unreadable, err = c.catalog.Stores(ctx)
		maps.DeleteFunc(unreadable, func(version schema.GroupVersion, _ error) bool { return storesNothing(version.Group) })
		return cmp.Or(append(slices.Collect(maps.Values(unreadable)), err)...)
	})
	return stores, unreadable, err
}

// storesNothing is true of the metrics APIs, whose servers are often down, and which Kubernetes defines as read-only.
func storesNothing(group string) bool {
	return group == "metrics.k8s.io" || strings.HasSuffix(group, ".metrics.k8s.io")
}

func (s *scan) note(what string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if apierrors.IsForbidden(err) {
		s.found.Forbidden = append(s.found.Forbidden, what)
	} else if err != nil && !apierrors.IsNotFound(err) {
		s.found.Unreadable = append(s.found.Unreadable, what)
	}
}

func (s *scan) add(name string, more To) {
	s.mu.Lock()
	defer s.mu.Unlock()
	to := s.found.ByCRD[name]
	s.found.ByCRD[name] = To{append(to.Children, more.Children...), append(to.Records, more.Records...)}
}

func (s *scan) list(ctx context.Context, resource schema.GroupVersionResource) error {
	token, whole := "", verdict.Finding{Verdict: verdict.Fine}
	// An aggregated API has storage, and continue tokens, of its own.
	if crdmodel.IsBuiltIn(resource.Group) || s.custom.Has(resource.GroupResource().String()) {
		token = metaclient.FirstPageToken()
		if s.vouch != nil {
			whole = s.vouch(ctx, resource)
		}
	}
	err := s.each(ctx, resource, token, func(object *metav1.ObjectMeta) {
		holder := Holder{resource, cache.MetaObjectToName(object)}
		s.addChild(holder, object)
		if isRecord(resource, object) {
			s.addRecord(ctx, holder, object.Namespace+"/"+object.Labels["name"], isHalfMoved(object))
		}
	})
	if err == nil && whole.Verdict != verdict.Fine {
		s.doubt(whole)
	}
	return err
}

// doubt keeps the first of a kind, since one restore affects many resources.
func (s *scan) doubt(finding verdict.Finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.found.Doubts, func(known verdict.Finding) bool { return known.Kind == finding.Kind }) {
		s.found.Doubts = append(s.found.Doubts, finding)
	}
}

func (s *scan) each(ctx context.Context, resource schema.GroupVersionResource, token string, visit func(*metav1.ObjectMeta)) error {
	for pageSize := 500; ; {
		page, err := apierror.Retried(ctx, func() (*metaclient.Page, error) {
			return s.metadata.List(ctx, catalog.Path(resource, ""), pageSize, token)
		})
		if errors.Is(err, metaclient.ErrTooLarge) && pageSize > 1 {
			pageSize = max(pageSize/8, 1)
			continue
		} else if err != nil {
			return err
		}
		for i := range page.Items {
			visit(&page.Items[i].ObjectMeta)
		}
		if token = page.Continue; token == "" {
			return nil
		}
	}
}

// outdated returns the CRD of a kind, if that does not serve the version.
func (s *scan) outdated(kind schema.GroupVersionKind) *crdmodel.Definition {
	if d := s.byKind[kind.GroupKind()]; d != nil && !d.Serves(kind.Version) {
		return d
	}
	return nil
}

func (s *scan) addChild(holder Holder, object *metav1.ObjectMeta) {
	for _, owner := range object.OwnerReferences {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
		if d := s.outdated(kind); d != nil {
			s.add(d.Metadata.Name, To{Children: []Child{{holder, kind.Version}}})
		} else if d := s.byKind[kind.GroupKind()]; d != nil && isHalfMoved(object) {
			s.add(d.Metadata.Name, To{Children: []Child{{Holder: holder}}})
		}
	}
}

func isRecord(resource schema.GroupVersionResource, object *metav1.ObjectMeta) bool {
	return resource.Group == "" && (resource.Resource == "secrets" || resource.Resource == "configmaps") &&
		object.Labels["owner"] == "helm" && strings.HasPrefix(object.Name, "sh.helm.release.v1.")
}

func (s *scan) addRecord(ctx context.Context, holder Holder, release string, halfMoved bool) {
	stored, err := s.get(ctx, holder)
	if apierrors.IsForbidden(err) {
		s.note(fmt.Sprintf("Helm's %s", holder.Resource.Resource), err)
		return
	}
	objects := map[string][]*unstructured.Unstructured{}
	if err == nil {
		_, err = helmrecord.Rewrite(recordText(stored), s.groups, func(object *unstructured.Unstructured) bool {
			if d := cmp.Or(s.byKind[object.GroupVersionKind().GroupKind()], s.byName[object.GetName()]); d != nil && halfMoved {
				s.add(d.Metadata.Name, To{Children: []Child{{Holder: holder}}})
				halfMoved = false
			}
			if d := s.outdated(object.GroupVersionKind()); d != nil {
				objects[d.Metadata.Name] = append(objects[d.Metadata.Name], object)
			} else if d := s.byName[object.GetName()]; d != nil && isRefusedCRD(object, d) {
				objects[d.Metadata.Name] = slices.Clip(objects[d.Metadata.Name]) // This makes an entry, with or without objects.
			}
			return false
		})
	}
	s.note(holder.String(), err)
	for name, outdated := range objects {
		s.add(name, To{Records: []Record{{holder, release, outdated}}})
	}
}

func (c *Client) get(ctx context.Context, holder Holder) (*unstructured.Unstructured, error) {
	return apierror.Retried(ctx, func() (*unstructured.Unstructured, error) {
		return c.objects.Resource(holder.Resource).Namespace(holder.Name.Namespace).Get(ctx, holder.Name.Name, metav1.GetOptions{})
	})
}
