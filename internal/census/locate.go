package census

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/catalog"
)

// locate finds a resource's directory by finding one of its objects there, so that a wrong
// place can never look like an empty one. It returns "" if the API lists no objects.
func (e *Etcd) locate(ctx context.Context, api metadata.Interface, q Query) (string, error) {
	if err := e.Check(ctx, api); err != nil {
		return "", err
	}
	for _, namespace := range q.Resource.Scopes(q.Namespaces) {
		if dir, err := e.find(ctx, api, q.Resource.GVR, namespace, ""); err != nil || dir != "" {
			return dir, err
		}
	}
	return "", nil
}

// Check returns an error if etcd cannot be reached, or is seen not to be this cluster's.
func (e *Etcd) Check(ctx context.Context, api metadata.Interface) error {
	return e.checkCluster(ctx, api, false)
}

// checkCluster refuses another cluster's etcd. A Lease is renewed every few seconds, so it also shows up a restored copy.
func (e *Etcd) checkCluster(ctx context.Context, api metadata.Interface, required bool) error {
	dir, err := e.find(ctx, api, coordinationv1.SchemeGroupVersion.WithResource("leases"), metav1.NamespaceSystem, apiservers.IdentityLabel)
	if dir == "" && (err == nil || apierrors.IsForbidden(err)) {
		_, err = e.find(ctx, api, corev1.SchemeGroupVersion.WithResource("namespaces"), "", "")
	}
	if apierrors.IsForbidden(err) && !required {
		return nil
	}
	return err
}

func (e *Etcd) find(ctx context.Context, api metadata.Interface, resource schema.GroupVersionResource, namespace, selector string) (string, error) {
	list, err := api.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{Limit: 1, LabelSelector: selector})
	if err != nil {
		return "", fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
	}
	if len(list.Items) == 0 && list.Continue == "" {
		return "", nil
	}
	revision, err := strconv.ParseInt(list.ResourceVersion, 10, 64)
	if err != nil || len(list.Items) == 0 {
		return "", fmt.Errorf("%s does not seem to be stored in etcd", resource.GroupResource())
	}
	object := &list.Items[0]
	name := cache.MetaObjectToName(object).String()
	for _, dir := range directories(resource.GroupResource()) {
		stored, err := e.get(ctx, e.prefix+dir+"/"+name, clientv3.WithRev(revision))
		if errors.Is(err, rpctypes.ErrFutureRev) || errors.Is(err, rpctypes.ErrCompacted) {
			break
		}
		if err != nil {
			return "", err
		}
		if len(stored.Kvs) == 1 && strconv.FormatInt(stored.Kvs[0].ModRevision, 10) == object.ResourceVersion {
			value := stored.Kvs[0].Value
			if bytes.HasPrefix(value, []byte(apiservers.EncryptedPrefix)) || bytes.Contains(value, []byte(object.UID)) {
				return e.prefix + dir + "/", nil
			}
		}
	}
	return "", fmt.Errorf("etcd does not hold %s %s under %s as the API server shows it: check --etcd-servers and --etcd-prefix",
		resource.GroupResource(), name, e.prefix)
}

// directories returns where a resource may be stored. Most built-in ones leave out their group.
func directories(resource schema.GroupResource) []string {
	resource = catalog.Store(resource)
	irregular := map[string]string{
		"endpoints":                   "services/endpoints",
		"ingresses.networking.k8s.io": "ingress",
		"nodes":                       "minions",
		"replicationcontrollers":      "controllers",
		"services":                    "services/specs",
	}
	if dir, ok := irregular[resource.String()]; ok {
		return []string{dir}
	}
	if resource.Group == "" {
		return []string{resource.Resource}
	}
	return []string{resource.Group + "/" + resource.Resource, resource.Resource}
}
