package evidence

import (
	"bytes"
	"context"
	"fmt"
	"strconv"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// countInEtcd judges every stored object, and names all the stale ones. It also returns the directory that it read.
func (g *Gatherer) countInEtcd(ctx context.Context, o *observed) (storage.Count, string, error) {
	count, target := storage.Count{Forms: map[storage.Form]int{}}, o.Target()
	dir, err := g.scanObjects(ctx, o.scrape.Conns[0].Metadata, o.Subject, func(name string, _ int64, form storage.Form) { count.Add(name, form, target) })
	return count, dir, err
}

func (g *Gatherer) scanObjects(ctx context.Context, api metadata.Interface, s assurance.Subject, each func(string, int64, storage.Form)) (string, error) {
	dir, err := g.locate(ctx, api, s)
	if err != nil || dir == "" {
		return "", err
	}
	return dir, storage.ScanObjects(ctx, g.etcd, dir, s.Resource.Scopes(s.Namespaces), each)
}

// locate finds a resource's directory by finding one of its objects there, so that a wrong
// place can never look like an empty one. It returns "" if the API lists no objects.
func (g *Gatherer) locate(ctx context.Context, api metadata.Interface, s assurance.Subject) (string, error) {
	if err := g.checkEtcd(ctx, api, false); err != nil {
		return "", err
	}
	for _, namespace := range s.Resource.Scopes(s.Namespaces) {
		if dir, err := g.find(ctx, api, s.Resource.GVR, namespace, ""); err != nil || dir != "" {
			return dir, err
		}
	}
	return "", nil
}

// checkEtcd refuses another cluster's etcd. A Lease is renewed every few seconds, so it also shows up a restored copy.
func (g *Gatherer) checkEtcd(ctx context.Context, api metadata.Interface, required bool) error {
	dir, err := g.find(ctx, api, coordinationv1.SchemeGroupVersion.WithResource("leases"), metav1.NamespaceSystem, apiservers.IdentityLabel)
	if dir == "" && (err == nil || apierrors.IsForbidden(err)) {
		_, err = g.find(ctx, api, corev1.SchemeGroupVersion.WithResource("namespaces"), "", "")
	}
	if apierrors.IsForbidden(err) && !required {
		return nil
	}
	return err
}

func (g *Gatherer) find(ctx context.Context, api metadata.Interface, resource schema.GroupVersionResource, namespace, selector string) (string, error) {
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
	for _, dir := range storage.Directories(resource.GroupResource()) {
		stored, err := g.etcd.At(ctx, dir+name, revision)
		if err != nil {
			return "", err
		}
		if stored != nil && strconv.FormatInt(stored.Revision, 10) == object.ResourceVersion &&
			(bytes.HasPrefix(stored.Data, []byte(encryption.Prefix)) || bytes.Contains(stored.Data, []byte(object.UID))) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("etcd does not hold %s %s under %s as the API server shows it: check --etcd-servers and --etcd-prefix",
		resource.GroupResource(), name, g.etcd.Prefix())
}
