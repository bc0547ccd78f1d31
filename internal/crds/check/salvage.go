package check

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

// salvage reads what it can of a CRD whose lists fail. A list fails as a whole at the first object that cannot be
// converted, but an object needs no conversion to its stored version, and a continue token works for every version.
type salvage struct {
	*Cluster
	definition *crdmodel.Definition
	// versions are those that are served, with the last that worked first.
	versions []string
	visit    func(*unstructured.Unstructured)
	seen     sets.Set[cache.ObjectName]
}

// salvage visits each object that can be read, in some version, and says which cannot be. reader may be nil.
func (c *Cluster) salvage(
	ctx context.Context, crd *crdmodel.Definition, reader etcd.Reader, visit func(*unstructured.Unstructured),
) (unread []string, _ error) {
	s := &salvage{
		Cluster:    c,
		definition: crd,
		versions:   crd.ServedVersions(),
		visit:      visit,
		seen:       sets.New[cache.ObjectName](),
	}
	if reader != nil {
		return s.fromEtcd(ctx, reader)
	}
	complete, err := s.walk(ctx, metav1.NamespaceAll)
	if complete || err != nil {
		return nil, err
	}
	if crd.Spec.Scope != apiextensionsv1.NamespaceScoped {
		return []string{"all from the first that cannot be converted"}, nil
	}
	return s.byNamespace(ctx)
}

// byNamespace gets past an object that cannot be converted, to the namespaces behind it.
func (s *salvage) byNamespace(ctx context.Context) (unread []string, _ error) {
	var namespaces []string
	err := s.eachMetadata(ctx, corev1.SchemeGroupVersion.WithResource("namespaces"), func(item *metav1.PartialObjectMetadata) {
		namespaces = append(namespaces, item.Name)
	})
	if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces {
		complete, err := s.walk(ctx, namespace)
		if err != nil {
			return nil, err
		}
		if !complete {
			unread = append(unread, "those in the namespace "+namespace+" from the first that cannot be converted")
		}
	}
	if len(unread) == 0 {
		return []string{"those of a namespace that no longer exists"}, nil
	}
	return unread, nil
}

// fromEtcd asks the API only for the objects that are encrypted.
func (s *salvage) fromEtcd(ctx context.Context, reader etcd.Reader) (unread []string, _ error) {
	var encrypted []cache.ObjectName
	objects := 0
	err := etcdSource(reader, s.definition).list(ctx, func(item *unstructured.Unstructured) {
		objects++
		if simulate.VersionOf(item) == "" {
			encrypted = append(encrypted, cache.MetaObjectToName(item))
		} else {
			s.visit(item)
		}
	})
	if err != nil {
		return nil, err
	}
	if objects == 0 { // A conversion has failed, so there must be an object.
		return nil, notInEtcd(s.definition.Metadata.Name)
	}
	for _, name := range encrypted {
		read, err := s.inAnyVersion(ctx, func(resource schema.GroupVersionResource) error {
			item, err := s.clients.Dynamic.Resource(resource).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
			if err == nil {
				s.visit(item)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		if !read {
			unread = append(unread, name.String())
		}
	}
	return unread, nil
}

// errUnconvertible is a page that no served version can show.
var errUnconvertible = errors.New("the page cannot be converted")

// walk reports whether it came to the end of a namespace. From the first page that fails, it reads one object at a time.
func (s *salvage) walk(ctx context.Context, namespace string) (complete bool, _ error) {
	pages := pager.Pager[*unstructured.UnstructuredList]{
		List: func(ctx context.Context, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
			return s.readPage(ctx, namespace, options)
		},
		First: pager.FromEtcd(pageSize),
		Recover: func(options *metav1.ListOptions, err error) error {
			if !errors.Is(err, errUnconvertible) || options.Limit == 1 {
				return err
			}
			options.Limit = 1
			return nil
		},
	}
	err := pages.Each(ctx, func(page *unstructured.UnstructuredList) {
		s.visitNew(page.Items)
		page.SetContinue(metaclient.AtLatestRevision(page.GetContinue()))
	})
	if errors.Is(err, errUnconvertible) {
		return false, nil
	}
	return err == nil, err
}

func (s *salvage) readPage(ctx context.Context, namespace string, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	var page *unstructured.UnstructuredList
	read, err := s.inAnyVersion(ctx, func(resource schema.GroupVersionResource) (err error) {
		page, err = s.clients.Dynamic.Resource(resource).Namespace(namespace).List(ctx, options)
		return err
	})
	if err == nil && !read {
		return nil, errUnconvertible
	}
	return page, err
}

func (s *salvage) visitNew(items []unstructured.Unstructured) {
	for i := range items {
		name := cache.MetaObjectToName(&items[i])
		if !s.seen.Has(name) {
			s.seen.Insert(name)
			s.visit(&items[i])
		}
	}
}

// inAnyVersion reports whether some version could be read. Only a failed conversion is a no: any other failure is an error.
func (s *salvage) inAnyVersion(ctx context.Context, read func(schema.GroupVersionResource) error) (bool, error) {
	for i, version := range s.versions {
		converted := false
		err := apierror.Retry(ctx, func() error {
			err := read(s.definition.Resource(version))
			converted = err == nil
			if isFailedConversion(err) {
				return nil
			}
			return err
		})
		if err != nil {
			return false, err
		}
		if converted {
			s.versions[0], s.versions[i] = version, s.versions[0]
			return true, nil
		}
	}
	return false, nil
}
