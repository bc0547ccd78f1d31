package evidence

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strconv"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/apiservers"
	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/encryption"
	"github.com/svm-controller/svm-controller/internal/storage"
)

// decoder knows the names of the keys that are expected, or that the servers have used. The file may be nil.
func (g *Gatherer) decoder(state apiservers.State, file *encryption.Config, subjects ...assurance.Subject) storage.Decoder {
	names := sets.New(state.KeyNames()...)
	for _, s := range subjects {
		names.Insert(s.Expect.Key().Name)
	}
	return storage.Decoder{KeyNames: names.UnsortedList(), File: file, Prefix: g.etcd.Prefix()}
}

// countInEtcd judges every stored object, and names all the stale ones. It also returns the directory that it read.
func (g *Gatherer) countInEtcd(ctx context.Context, o *observed, file *encryption.Config, target storage.Target) (storage.Count, string, error) {
	count := storage.Count{Forms: map[storage.Form]int{}}
	dir, err := g.scanObjects(ctx, o, file, func(object storage.Object) { count.Add(object.Name, object.Form, target) })
	return count, dir, err
}

// scanObjects looks into etcd even if the API lists no objects. It trusts an empty scan only then.
func (g *Gatherer) scanObjects(ctx context.Context, o *observed, file *encryption.Config, each func(storage.Object)) (string, error) {
	resource := o.Resource.GVR.GroupResource()
	for attempt := 0; ; attempt++ {
		located, err := g.locate(ctx, o.scrape.Conns[0].Metadata, o.Subject)
		if err != nil {
			return "", err
		}
		dir, found := cmp.Or(located, storage.Directories(resource)[0]), false
		err = g.decoder(o.State, file, o.Subject).ScanObjects(ctx, g.etcd, resource, dir, o.Resource.Scopes(o.Namespaces), func(object storage.Object) {
			found = true
			each(object)
		})
		switch {
		case err != nil:
			return "", err
		case found || located == "":
			return dir, nil
		case attempt > 0: // The first time, its last object may just have been deleted.
			return "", fmt.Errorf("a scan of %s%s in etcd is empty, although an object is known to be there", g.etcd.Prefix(), dir)
		}
	}
}

// locate finds a resource's directory by finding one of its objects there, so that a wrong
// place can never look like an empty one. It returns "" if the API lists no objects.
func (g *Gatherer) locate(ctx context.Context, api metadata.Interface, s assurance.Subject) (string, error) {
	if _, err := g.checkEtcd(ctx, api, false); err != nil {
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
// It returns a directory that is not empty.
func (g *Gatherer) checkEtcd(ctx context.Context, api metadata.Interface, required bool) (occupied string, err error) {
	dir, err := g.find(ctx, api, coordinationv1.SchemeGroupVersion.WithResource("leases"), metav1.NamespaceSystem, apiservers.IdentityLabel)
	if dir == "" && (err == nil || apierrors.IsForbidden(err)) {
		dir, err = g.find(ctx, api, corev1.SchemeGroupVersion.WithResource("namespaces"), "", "")
	}
	if apierrors.IsForbidden(err) && !required {
		return "", nil
	}
	return dir, err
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
	return "", fmt.Errorf("etcd does not hold %s %s under %s as the API server shows it: check --etcd-servers, --etcd-servers-overrides and --etcd-prefix",
		resource.GroupResource(), name, g.etcd.Prefix())
}

// StoredJSON returns a custom resource's bytes in etcd. It is nil unless they are JSON, and of just this uid and resourceVersion.
func (g *Gatherer) StoredJSON(ctx context.Context, resource schema.GroupResource, key string, uid types.UID, resourceVersion string) ([]byte, error) {
	if g.etcd == nil {
		return nil, nil
	}
	stored, err := g.etcd.At(ctx, storage.Directories(resource)[0]+key, 0)
	if stored == nil || strconv.FormatInt(stored.Revision, 10) != resourceVersion || !bytes.HasPrefix(stored.Data, []byte("{")) || !bytes.Contains(stored.Data, []byte(uid)) {
		return nil, err
	}
	return stored.Data, nil
}
