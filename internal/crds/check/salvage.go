package check

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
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

// salvage visits each object that can be read, in some version, and says which cannot be. etcd may be nil.
func (c *Cluster) salvage(ctx context.Context, d *crdmodel.Definition, reader etcd.Reader, visit func(*unstructured.Unstructured)) (unread []string, _ error) {
	s := &salvage{Cluster: c, definition: d, versions: d.ServedVersions(), visit: visit, seen: sets.New[cache.ObjectName]()}
	if reader != nil {
		return s.fromEtcd(ctx, reader)
	}
	complete, err := s.walk(ctx, metav1.NamespaceAll)
	if complete || err != nil {
		return nil, err
	}
	if d.Spec.Scope != apiextensionsv1.NamespaceScoped {
		return []string{"all from the first that cannot be converted"}, nil
	}
	var namespaces []string
	err = each(ctx, c.metadata.Resource(corev1.SchemeGroupVersion.WithResource("namespaces")).List, func(item *metav1.PartialObjectMetadata) {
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
	dir := etcd.Directories(s.definition.Resource("").GroupResource())[0]
	err := etcdSource(reader, dir).list(ctx, func(item *unstructured.Unstructured) {
		objects++
		if versionOf(item) == "" {
			encrypted = append(encrypted, cache.MetaObjectToName(item))
		} else {
			s.visit(item)
		}
	})
	if err != nil {
		return nil, err
	}
	if objects == 0 { // Only an object can make a conversion fail.
		return nil, notInEtcd(s.definition.Metadata.Name)
	}
	for _, name := range encrypted {
		read, err := s.inAnyVersion(ctx, func(resource schema.GroupVersionResource) error {
			item, err := s.objects.Resource(resource).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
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

// walk reports whether it came to the end of a namespace.
func (s *salvage) walk(ctx context.Context, namespace string) (complete bool, _ error) {
	options := metav1.ListOptions{Limit: pageSize, Continue: metaclient.FirstPageToken()}
	for options.Continue != "" {
		read, err := s.inAnyVersion(ctx, func(resource schema.GroupVersionResource) error {
			page, err := s.objects.Resource(resource).Namespace(namespace).List(ctx, options)
			if err == nil {
				s.visitNew(page.Items)
				options.Continue = metaclient.AtLatestRevision(page.GetContinue())
			}
			return err
		})
		if err != nil || !read && options.Limit == 1 {
			return false, err
		}
		if !read {
			options.Limit = 1
		}
	}
	return true, nil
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

func isFailedConversion(err error) bool {
	return err != nil && (lostVersion(err) != "" || isWebhookGone(err))
}
