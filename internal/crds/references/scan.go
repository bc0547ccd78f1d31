package references

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// Found is the result of a scan.
type Found struct {
	// ByCRD is keyed by the CRD's name.
	ByCRD map[string]To
	// Policies has all admission webhooks, policies and bindings, whatever they are about.
	Policies []Policy
	// HelmAtWork names the releases that Helm is installing, upgrading or rolling back. At its end it writes their records again.
	HelmAtWork []string
	// Forbidden and Unreadable name the resources and records that were not seen.
	Forbidden, Unreadable []string
	// Doubts say why a list may not have been whole. There is one of each kind.
	Doubts []verdict.Finding
}

// Vouch finds out whether the lists of a resource in kube-apiserver's own etcd are whole.
type Vouch func(context.Context, schema.GroupVersionResource) verdict.Finding

// Scan is one search for references to the versions that some CRDs do not serve. It is safe for concurrent use until Finish.
type Scan struct {
	*Client
	byKind map[schema.GroupKind]*crdmodel.Definition
	byName map[string]*crdmodel.Definition
	groups []string
	vouch  Vouch
	crds   []metav1.ObjectMeta

	mu sync.Mutex
	// shared has the resources that others have listed.
	shared sets.Set[schema.GroupResource]
	found  Found
}

// NewScan makes no request. With no definitions, neither does the scan. vouch may be nil.
func (c *Client) NewScan(definitions []*crdmodel.Definition, vouch Vouch) *Scan {
	s := &Scan{
		Client: c,
		byKind: map[schema.GroupKind]*crdmodel.Definition{},
		byName: map[string]*crdmodel.Definition{},
		vouch:  vouch,
		shared: sets.New[schema.GroupResource](),
		found:  Found{ByCRD: map[string]To{}},
	}
	for _, crd := range definitions {
		s.byKind[crd.Kind()] = crd
		s.byName[crd.Metadata.Name] = crd
		s.groups = append(s.groups, crd.Spec.Group)
	}
	s.groups = sortedOnce(s.groups)
	return s
}

func sortedOnce(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// Share is for a caller that lists a custom resource anyway. It calls list, which hands each object to visit
// and reports whether it has seen them all. If so, Finish does not list that resource again.
func (s *Scan) Share(ctx context.Context, resource schema.GroupVersionResource, list func(visit func(metav1.Object)) (complete bool)) {
	if len(s.byName) == 0 {
		list(func(metav1.Object) {})
		return
	}
	whole := s.vouchFor(ctx, resource)
	if !list(s.visitor(ctx, resource)) {
		return
	}
	s.addDoubt(whole)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shared.Insert(resource.GroupResource())
}

// CRDs returns the name, labels and annotations of each installed CRD. It lists them once, and is not for concurrent use.
func (s *Scan) CRDs(ctx context.Context) ([]metav1.ObjectMeta, error) {
	resource := crdmodel.CRDResource()
	if s.shared.Has(resource.GroupResource()) {
		return s.crds, nil
	}
	var crds []metav1.ObjectMeta
	var err error
	s.Share(ctx, resource, func(visit func(metav1.Object)) (complete bool) {
		err = s.eachMetadata(ctx, resource, pager.FromEtcd(pager.DefaultLimit), func(crd metav1.Object) {
			visit(crd)
			delete(crd.GetAnnotations(), corev1.LastAppliedConfigAnnotation) // It holds all the schemas.
			crds = append(crds, metav1.ObjectMeta{Name: crd.GetName(), Labels: crd.GetLabels(), Annotations: crd.GetAnnotations()})
		})
		return err == nil
	})
	s.crds = crds
	return crds, err
}

// Finish lists every other resource once, and reads Helm's records.
func (s *Scan) Finish(ctx context.Context) (Found, error) {
	if len(s.byName) == 0 {
		return s.found, nil
	}
	stores, unreadable, err := s.discover(ctx)
	if err != nil {
		return Found{}, err
	}
	for version, err := range unreadable {
		s.noteFailure(version.String(), err)
	}
	crds, err := s.CRDs(ctx)
	s.noteFailure(crdmodel.CRDResource().GroupResource().String(), err)
	custom := sets.New[string]()
	for _, crd := range crds {
		custom.Insert(crd.Name)
	}

	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, store := range stores {
		// Events own nothing and expire, and can be very many.
		if len(store.MissingVerbs()) > 0 || store.String() == "events" || s.shared.Has(store.GVR.GroupResource()) {
			continue
		}
		group.Go(func() error {
			s.noteFailure(store.String(), s.list(ctx, store.GVR, custom.Has(store.GVR.GroupResource().String())))
			return nil
		})
	}
	err = errors.Join(group.Wait(), ctx.Err())
	return s.found.sorted(), err
}

// sorted also drops what a list that broke off, and was made again, has found twice.
func (f Found) sorted() Found {
	for name, to := range f.ByCRD {
		child := func(c Child) string { return c.String() + " " + c.Version }
		slices.SortFunc(to.Children, func(a, b Child) int { return cmp.Compare(child(a), child(b)) })
		to.Children = slices.CompactFunc(to.Children, func(a, b Child) bool { return child(a) == child(b) })
		slices.SortFunc(to.Records, func(a, b Record) int { return cmp.Compare(a.String(), b.String()) })
		f.ByCRD[name] = to
	}
	slices.SortFunc(f.Policies, func(a, b Policy) int { return cmp.Compare(a.String(), b.String()) })
	f.HelmAtWork = sortedOnce(f.HelmAtWork)
	f.Forbidden = sortedOnce(f.Forbidden)
	f.Unreadable = sortedOnce(f.Unreadable)
	return f
}

// discover returns the resources that can hold a reference, and the API versions that did not say which they have.
func (c *Client) discover(ctx context.Context) (stores []catalog.Resource, unreadable map[schema.GroupVersion]error, err error) {
	// The last try's results are the answer, whether or not it failed.
	_ = apierror.Retry(ctx, func() error {
		stores, unreadable, err = c.clients.Catalog.Stores(ctx)
		maps.DeleteFunc(unreadable, func(version schema.GroupVersion, _ error) bool { return storesNothing(version.Group) })
		failures := append(slices.Collect(maps.Values(unreadable)), err)
		return cmp.Or(failures...)
	})
	return stores, unreadable, err
}

// storesNothing is true of the metrics APIs, whose servers are often down, and which Kubernetes defines as read-only.
func storesNothing(group string) bool {
	return group == "metrics.k8s.io" || strings.HasSuffix(group, ".metrics.k8s.io")
}

// noteFailure takes nil too. What has been deleted meanwhile holds no reference.
func (s *Scan) noteFailure(what string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if apierrors.IsForbidden(err) {
		s.found.Forbidden = append(s.found.Forbidden, what)
	} else if err != nil && !apierrors.IsNotFound(err) {
		s.found.Unreadable = append(s.found.Unreadable, what)
	}
}

func (s *Scan) addChild(crd *crdmodel.Definition, child Child) {
	s.mu.Lock()
	defer s.mu.Unlock()
	to := s.found.ByCRD[crd.Metadata.Name]
	to.Children = append(to.Children, child)
	s.found.ByCRD[crd.Metadata.Name] = to
}

func (s *Scan) addRecord(crd *crdmodel.Definition, record Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	to := s.found.ByCRD[crd.Metadata.Name]
	to.Records = append(to.Records, record)
	s.found.ByCRD[crd.Metadata.Name] = to
}

// addDoubt keeps the first of a kind, since one restore affects many resources.
func (s *Scan) addDoubt(finding verdict.Finding) {
	if finding.Verdict == verdict.Fine {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.found.Doubts, func(known verdict.Finding) bool { return known.Kind == finding.Kind }) {
		s.found.Doubts = append(s.found.Doubts, finding)
	}
}

// list reads a resource's metadata, or the objects whole where a place needs that.
func (s *Scan) list(ctx context.Context, resource schema.GroupVersionResource, custom bool) error {
	var first metav1.ListOptions
	whole := verdict.Finding{Verdict: verdict.Fine}
	// An aggregated API has storage, and continue tokens, of its own.
	if crdmodel.IsBuiltIn(resource.Group) || custom {
		first = pager.FromEtcd(pager.DefaultLimit)
		whole = s.vouchFor(ctx, resource)
	}
	each := s.eachMetadata
	if slices.ContainsFunc(placesIn(resource), func(p place) bool { return p.whole }) {
		each = s.eachObject
	}
	err := each(ctx, resource, first, s.visitor(ctx, resource))
	if err == nil {
		s.addDoubt(whole)
	}
	return err
}

func (s *Scan) vouchFor(ctx context.Context, resource schema.GroupVersionResource) verdict.Finding {
	if s.vouch == nil {
		return verdict.Finding{Verdict: verdict.Fine}
	}
	return s.vouch(ctx, resource)
}

func (s *Scan) visitor(ctx context.Context, resource schema.GroupVersionResource) func(metav1.Object) {
	places := placesIn(resource)
	return func(object metav1.Object) {
		holder := Holder{Resource: resource, Name: cache.MetaObjectToName(object)}
		for _, place := range places {
			place.find(s, ctx, holder, object)
		}
	}
}

func (s *Scan) eachMetadata(
	ctx context.Context, resource schema.GroupVersionResource, first metav1.ListOptions, visit func(metav1.Object),
) error {
	pages := pager.Pager[*metaclient.Page]{List: s.clients.Direct.Lister(catalog.Path(resource, "")), First: first}
	return pages.Each(ctx, func(page *metaclient.Page) {
		for i := range page.Items {
			visit(&page.Items[i].ObjectMeta)
		}
	})
}

func (s *Scan) eachObject(
	ctx context.Context, resource schema.GroupVersionResource, first metav1.ListOptions, visit func(metav1.Object),
) error {
	pages := pager.Pager[*unstructured.UnstructuredList]{List: s.clients.Dynamic.Resource(resource).List, First: first}
	return pages.Each(ctx, func(page *unstructured.UnstructuredList) {
		for i := range page.Items {
			visit(&page.Items[i])
		}
	})
}
