package evidence

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/etcd"
	keyconfig "github.com/svm-controller/svm-controller/internal/keys/config"
)

// An object's uid in etcd shows that the etcd is this cluster's. An encrypted value shows only its name and
// revision, which two young clusters can share. Where nothing can be decrypted, the evidence is the revisions
// of the objects that an API server creates at its first start: it writes them concurrently, in no fixed order.
const (
	witnessPageSize = 100
	// So many objects, of so many resources, must have the revisions that the API shows.
	leastWitnesses        = 64
	leastWitnessResources = 3
)

var leasesResource = coordinationv1.SchemeGroupVersion.WithResource("leases")

var witnessResources = []schema.GroupVersionResource{
	corev1.SchemeGroupVersion.WithResource("namespaces"),
	rbacv1.SchemeGroupVersion.WithResource("clusterroles"),
	rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"),
	flowcontrolv1.SchemeGroupVersion.WithResource("flowschemas"),
	{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"},
}

var errEtcdNotShown = errors.New("nothing shows that the etcd of --etcd-servers is this cluster's: " +
	"allow list on the Leases in kube-system and, if those are encrypted, on namespaces, ClusterRoles and ClusterRoleBindings")

// etcdFinder looks in etcd for the objects that the API lists.
type etcdFinder struct {
	*Gatherer
	api metadata.Interface
	// file may be nil.
	file *keyconfig.Config
}

// sighting is how some listed objects were found in etcd. It is zero if the API lists none.
type sighting struct {
	dir     string
	objects int
	// byUID means that one of them was read, and has the uid that the API shows.
	byUID bool
}

// locate finds a resource's directory by finding one of its objects there, so that a wrong
// place can never look like an empty one. It returns "" if the API lists no objects.
func (f etcdFinder) locate(ctx context.Context, s assurance.Subject) (string, error) {
	_, identityErr := f.identify(ctx)
	if identityErr != nil && !errors.Is(identityErr, errEtcdNotShown) {
		return "", identityErr
	}
	for _, namespace := range s.Resource.Scopes(s.Namespaces) {
		found, err := f.find(ctx, s.Resource.GVR, namespace, metav1.ListOptions{Limit: 1})
		switch {
		case err != nil:
			return "", err
		case found.dir == "":
			continue
		case found.byUID:
			return found.dir, nil
		case f.etcd.IsOverridden(found.dir):
			return "", fmt.Errorf("nothing shows that the etcd which --etcd-servers-overrides names for %s is this cluster's: "+
				"that takes an --encryption-config which decrypts them, with --use-kms for a KMS key", s.Resource)
		}
		return found.dir, identityErr
	}
	return "", identityErr
}

// identify returns an error unless the main etcd is shown to be this cluster's. A Lease is renewed
// every few seconds, so it also shows up a restored copy. It returns a directory that is not empty.
func (f etcdFinder) identify(ctx context.Context) (occupied string, _ error) {
	lease, err := f.find(ctx, leasesResource, metav1.NamespaceSystem, metav1.ListOptions{Limit: 1, LabelSelector: apiservers.IdentityLabel})
	if err != nil && !apierrors.IsForbidden(err) {
		return "", err
	}
	leaseInMainEtcd := lease.dir != "" && !f.etcd.IsOverridden(lease.dir)
	if leaseInMainEtcd && (lease.byUID || f.etcdWitnessed.Load()) {
		return lease.dir, nil
	}
	var objects, resources int
	for _, resource := range witnessResources {
		found, err := f.find(ctx, resource, metav1.NamespaceAll, metav1.ListOptions{Limit: witnessPageSize})
		switch {
		case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
			continue
		case err != nil:
			return "", err
		case found.dir == "", f.etcd.IsOverridden(found.dir):
			continue
		case found.byUID:
			return found.dir, nil
		}
		objects += found.objects
		resources++
		occupied = found.dir
	}
	if objects < leastWitnesses || resources < leastWitnessResources {
		return "", errEtcdNotShown
	}
	f.etcdWitnessed.Store(true)
	return occupied, nil
}

// find returns an error unless etcd holds each object of one page as the API shows it. It stops at the first uid.
func (f etcdFinder) find(
	ctx context.Context, resource schema.GroupVersionResource, namespace string, page metav1.ListOptions,
) (sighting, error) {
	list, err := f.api.Resource(resource).Namespace(namespace).List(ctx, page)
	if err != nil {
		return sighting{}, fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
	}
	if len(list.Items) == 0 && list.Continue == "" {
		return sighting{}, nil
	}
	revision, err := strconv.ParseInt(list.ResourceVersion, 10, 64)
	if err != nil || len(list.Items) == 0 {
		return sighting{}, fmt.Errorf("%s does not seem to be stored in etcd", resource.GroupResource())
	}
	var found sighting
	for i := range list.Items {
		found, err = f.findObject(ctx, resource, &list.Items[i], revision)
		if err != nil || found.byUID {
			return found, err
		}
	}
	found.objects = len(list.Items)
	return found, nil
}

func (f etcdFinder) findObject(
	ctx context.Context, resource schema.GroupVersionResource, object *metav1.PartialObjectMetadata, revision int64,
) (sighting, error) {
	name := cache.MetaObjectToName(object).String()
	decoder := etcd.Decoder{File: f.file, Prefix: f.etcd.Prefix()}
	for _, dir := range etcd.Directories(resource.GroupResource()) {
		stored, err := f.etcd.At(ctx, dir+name, revision)
		if err != nil {
			return sighting{}, err
		}
		if stored == nil || strconv.FormatInt(stored.Revision, 10) != object.ResourceVersion {
			continue
		}
		plaintext, readable := decoder.Plaintext(ctx, resource.GroupResource(), *stored)
		if !readable {
			return sighting{dir: dir}, nil
		}
		if bytes.Contains(plaintext, []byte(object.UID)) && (resource != leasesResource || sameRenewal(plaintext, object)) {
			return sighting{dir: dir, byUID: true}, nil
		}
	}
	return sighting{}, fmt.Errorf("etcd does not hold %s %s under %s as the API server shows it: "+
		"check --etcd-servers, --etcd-servers-overrides and --etcd-prefix",
		resource.GroupResource(), name, f.etcd.Prefix())
}

// sameRenewal tells a cluster from its clone, whose Lease has the same uid and can reach the same revision.
func sameRenewal(plaintext []byte, listed *metav1.PartialObjectMetadata) bool {
	var stored coordinationv1.Lease
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(plaintext, nil, &stored); err != nil {
		return false
	}
	return slices.EqualFunc(stored.ManagedFields, listed.ManagedFields, func(a, b metav1.ManagedFieldsEntry) bool {
		return a.Time.Equal(b.Time)
	})
}
