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
	// Forbidden and Unreadable name the resources and records that were not seen.
	Forbidden, Unreadable []string
	// Doubts say why a list may not have been whole. There is one of each kind.
	Doubts []verdict.Finding
}

// Vouch finds out whether the lists of a resource in kube-apiserver's own etcd are whole.
type Vouch func(context.Context, schema.GroupVersionResource) verdict.Finding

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

func (c *Client) newScan(definitions []*crdmodel.Definition, vouch Vouch) *scan {
	s := &scan{
		Client: c,
		byKind: map[schema.GroupKind]*crdmodel.Definition{},
		byName: map[string]*crdmodel.Definition{},
		vouch:  vouch,
		custom: sets.New[string](),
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

// Scan lists the metadata of every resource, and reads Helm's records, for references to versions that the definitions do not serve.
// vouch may be nil.
func (c *Client) Scan(ctx context.Context, definitions []*crdmodel.Definition, vouch Vouch) (Found, error) {
	s := c.newScan(definitions, vouch)
	if len(definitions) == 0 {
		return s.found, nil
	}
	stores, unreadable, err := c.discover(ctx)
	if err != nil {
		return Found{}, err
	}
	for version, err := range unreadable {
		s.noteFailure(version.String(), err)
	}
	crds := crdmodel.CRDResource()
	err = s.each(ctx, crds, pager.FromEtcd(pager.DefaultLimit), func(object *metav1.ObjectMeta) { s.custom.Insert(object.Name) })
	s.noteFailure(crds.GroupResource().String(), err)

	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, store := range stores {
		// Events own nothing and expire, and can be very many.
		if len(store.MissingVerbs()) > 0 || store.String() == "events" {
			continue
		}
		group.Go(func() error {
			s.noteFailure(store.String(), s.list(ctx, store.GVR))
			return nil
		})
	}
	err = errors.Join(group.Wait(), ctx.Err())

	for _, to := range s.found.ByCRD {
		slices.SortFunc(to.Children, func(a, b Child) int { return cmp.Compare(a.String(), b.String()) })
		slices.SortFunc(to.Records, func(a, b Record) int { return cmp.Compare(a.String(), b.String()) })
	}
	s.found.Forbidden = sortedOnce(s.found.Forbidden)
	s.found.Unreadable = sortedOnce(s.found.Unreadable)
	return s.found, err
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
func (s *scan) noteFailure(what string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if apierrors.IsForbidden(err) {
		s.found.Forbidden = append(s.found.Forbidden, what)
	} else if err != nil && !apierrors.IsNotFound(err) {
		s.found.Unreadable = append(s.found.Unreadable, what)
	}
}

func (s *scan) addChild(crd *crdmodel.Definition, child Child) {
	s.mu.Lock()
	defer s.mu.Unlock()
	to := s.found.ByCRD[crd.Metadata.Name]
	to.Children = append(to.Children, child)
	s.found.ByCRD[crd.Metadata.Name] = to
}

func (s *scan) addRecord(crd *crdmodel.Definition, record Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	to := s.found.ByCRD[crd.Metadata.Name]
	to.Records = append(to.Records, record)
	s.found.ByCRD[crd.Metadata.Name] = to
}

// addDoubt keeps the first of a kind, since one restore affects many resources.
func (s *scan) addDoubt(finding verdict.Finding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.found.Doubts, func(known verdict.Finding) bool { return known.Kind == finding.Kind }) {
		s.found.Doubts = append(s.found.Doubts, finding)
	}
}

func (s *scan) list(ctx context.Context, resource schema.GroupVersionResource) error {
	var first metav1.ListOptions
	whole := verdict.Finding{Verdict: verdict.Fine}
	// An aggregated API has storage, and continue tokens, of its own.
	if crdmodel.IsBuiltIn(resource.Group) || s.custom.Has(resource.GroupResource().String()) {
		first = pager.FromEtcd(pager.DefaultLimit)
		if s.vouch != nil {
			whole = s.vouch(ctx, resource)
		}
	}
	err := s.each(ctx, resource, first, func(object *metav1.ObjectMeta) {
		holder := Holder{Resource: resource, Name: cache.MetaObjectToName(object)}
		s.scanOwners(holder, object)
		if isRecord(resource, object) {
			s.readRecord(ctx, holder, object)
		}
	})
	if err == nil && whole.Verdict != verdict.Fine {
		s.addDoubt(whole)
	}
	return err
}

func (s *scan) each(
	ctx context.Context, resource schema.GroupVersionResource, first metav1.ListOptions, visit func(*metav1.ObjectMeta),
) error {
	pages := pager.Pager[*metaclient.Page]{List: s.clients.Direct.Lister(catalog.Path(resource, "")), First: first}
	return pages.Each(ctx, func(page *metaclient.Page) {
		for i := range page.Items {
			visit(&page.Items[i].ObjectMeta)
		}
	})
}

func (s *scan) scanOwners(holder Holder, object *metav1.ObjectMeta) {
	for _, owner := range object.OwnerReferences {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind)
		crd := s.byKind[kind.GroupKind()]
		switch {
		case crd == nil:
		case !crd.Serves(kind.Version):
			s.addChild(crd, Child{Holder: holder, Version: kind.Version})
		case isHalfMoved(object):
			s.addChild(crd, Child{Holder: holder})
		}
	}
}

func isRecord(resource schema.GroupVersionResource, object *metav1.ObjectMeta) bool {
	isHelmStorage := resource.Group == "" && (resource.Resource == "secrets" || resource.Resource == "configmaps")
	return isHelmStorage && object.Labels["owner"] == "helm" && strings.HasPrefix(object.Name, "sh.helm.release.v1.")
}

func (s *scan) readRecord(ctx context.Context, holder Holder, listed *metav1.ObjectMeta) {
	stored, err := s.get(ctx, holder)
	if apierrors.IsForbidden(err) {
		s.noteFailure("Helm's "+holder.Resource.Resource, err)
		return
	}
	if err == nil {
		err = s.scanRecord(holder, listed, recordText(stored))
	}
	s.noteFailure(holder.String(), err)
}

// scanRecord adds what it has found even if a later part of the record cannot be read.
func (s *scan) scanRecord(holder Holder, listed *metav1.ObjectMeta, text []byte) error {
	outdated := map[*crdmodel.Definition][]*unstructured.Unstructured{}
	halfMoved := isHalfMoved(listed)
	_, err := rewriteRecord(text, s.groups, func(object *unstructured.Unstructured) (changed bool) {
		kind := object.GroupVersionKind()
		ofKind := s.byKind[kind.GroupKind()]
		ofName := s.byName[object.GetName()]
		if crd := cmp.Or(ofKind, ofName); crd != nil && halfMoved {
			s.addChild(crd, Child{Holder: holder})
			halfMoved = false // One move finishes it.
		}
		switch {
		case ofKind != nil && !ofKind.Serves(kind.Version):
			outdated[ofKind] = append(outdated[ofKind], object)
		case ofName != nil && outdated[ofName] == nil && isRefusedCRD(object, ofName):
			outdated[ofName] = nil // The record is outdated even with no object.
		}
		return false
	})
	release := listed.Namespace + "/" + listed.Labels["name"]
	for crd, objects := range outdated {
		s.addRecord(crd, Record{Holder: holder, Release: release, Objects: objects})
	}
	return err
}
