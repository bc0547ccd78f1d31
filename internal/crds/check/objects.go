package check

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/types"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/tools/cache"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/crds/simulate"
	"github.com/svm-controller/svm-controller/internal/etcd"
)

// source shows a CRD's objects in one way.
type source struct {
	list func(context.Context, func(*unstructured.Unstructured)) error
	// get returns nil for an object that does not exist.
	get func(context.Context, cache.ObjectName) (*unstructured.Unstructured, error)
}

// sources returns a source for each served version, and one for etcd if there is a reader. A CRD that serves no
// version gets none: with nothing to compare it with, an empty etcd could be another cluster's.
func (c *Cluster) sources(live *crdmodel.Definition, reader etcd.Reader) map[string]source {
	sources := map[string]source{}
	for _, version := range live.ServedVersions() {
		client := c.clients.Dynamic.Resource(live.Resource(version))
		sources[version] = source{
			list: func(ctx context.Context, visit func(*unstructured.Unstructured)) error {
				return each(ctx, client.List, visit)
			},
			get: func(ctx context.Context, name cache.ObjectName) (*unstructured.Unstructured, error) {
				only := fields.OneTermEqualSelector(metav1.ObjectNameField, name.Name).String() // This needs no permission to get.
				list, err := apierror.Retried(ctx, func() (*unstructured.UnstructuredList, error) {
					return client.Namespace(name.Namespace).List(ctx, metav1.ListOptions{FieldSelector: only})
				})
				if err != nil || len(list.Items) == 0 {
					return nil, err
				}
				return &list.Items[0], nil
			},
		}
	}
	if reader != nil && len(sources) > 0 {
		sources[simulate.InEtcd] = etcdSource(reader, live)
	}
	return sources
}

// writtenBackSource shows what a dry run of an empty patch makes of each object of another source.
func (c *Cluster) writtenBackSource(resource schema.GroupVersionResource, read source) source {
	var forbidden atomic.Bool
	writeBack := func(ctx context.Context, item *unstructured.Unstructured) *unstructured.Unstructured {
		if !forbidden.Load() {
			client := c.clients.Dynamic.Resource(resource).Namespace(item.GetNamespace())
			options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
			back, err := client.Patch(ctx, item.GetName(), types.MergePatchType, []byte("{}"), options)
			if err == nil {
				return back
			}
			forbidden.Store(apierrors.IsForbidden(err))
		}
		return identified(&unstructured.Unstructured{}, cache.MetaObjectToName(item), item.GetResourceVersion())
	}
	return source{
		list: func(ctx context.Context, visit func(*unstructured.Unstructured)) error {
			return read.list(ctx, func(item *unstructured.Unstructured) { visit(writeBack(ctx, item)) })
		},
		get: func(ctx context.Context, name cache.ObjectName) (*unstructured.Unstructured, error) {
			item, err := read.get(ctx, name)
			if item == nil {
				return nil, err
			}
			return writeBack(ctx, item), nil
		},
	}
}

func etcdSource(reader etcd.Reader, crd *crdmodel.Definition) source {
	dir := etcd.Directories(crd.Resource("").GroupResource())[0]
	return source{
		list: func(ctx context.Context, visit func(*unstructured.Unstructured)) error {
			return reader.Scan(ctx, dir, func(value etcd.Value) { visit(decodeStored(dir, value)) })
		},
		get: func(ctx context.Context, name cache.ObjectName) (*unstructured.Unstructured, error) {
			const latest = 0
			value, err := reader.At(ctx, dir+name.String(), latest)
			if value == nil {
				return nil, err
			}
			return decodeStored(dir, *value), nil
		},
	}
}

func decodeStored(dir string, value etcd.Value) *unstructured.Unstructured {
	stored := &unstructured.Unstructured{}
	decode := cbor.Unmarshal
	if bytes.HasPrefix(value.Data, []byte("{")) {
		decode = kubejson.Unmarshal
	}
	if decode(value.Data, &stored.Object) != nil {
		stored.Object = nil
	}
	name, _ := cache.ParseObjectName(strings.TrimPrefix(value.Path, dir)) // A path that is no name matches nothing in the API.
	return identified(stored, name, strconv.FormatInt(value.Revision, 10))
}

func identified(item *unstructured.Unstructured, name cache.ObjectName, resourceVersion string) *unstructured.Unstructured {
	item.SetNamespace(name.Namespace)
	item.SetName(name.Name)
	item.SetResourceVersion(resourceVersion)
	return item
}

// items yields all that a source lists, and then any error.
func (s source) items(ctx context.Context) iter.Seq2[*unstructured.Unstructured, error] {
	return func(yield func(*unstructured.Unstructured, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		wanted := true
		err := s.list(ctx, func(item *unstructured.Unstructured) {
			wanted = wanted && yield(item, nil)
			if !wanted {
				cancel()
			}
		})
		if err != nil && wanted {
			yield(nil, err)
		}
	}
}

// readObjects visits every object. It reads the sources side by side, and since they list in one order, holds few objects at once.
func readObjects(ctx context.Context, sources map[string]source, visit func(simulate.Object)) error {
	if len(sources) == 0 {
		return errNotServed
	}
	cursors := map[string]func() (*unstructured.Unstructured, error, bool){}
	for key, s := range sources {
		next, stop := iter.Pull2(s.items(ctx))
		defer stop()
		cursors[key] = next
	}
	pending := map[cache.ObjectName]simulate.Object{}
	for len(cursors) > 0 {
		for key, next := range cursors {
			item, err, more := next()
			if err != nil {
				return err
			}
			if !more {
				delete(cursors, key)
				continue
			}
			name := cache.MetaObjectToName(item)
			if pending[name] == nil {
				pending[name] = simulate.Object{}
			}
			pending[name][key] = item
		}
		stillListing := slices.Collect(maps.Keys(cursors))
		for name, object := range pending {
			if slices.ContainsFunc(stillListing, func(key string) bool { return object[key] == nil }) {
				continue
			}
			delete(pending, name)
			if err := visitOneRevision(ctx, sources, name, object, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// visitOneRevision reads an object again if it was written between the lists.
func visitOneRevision(
	ctx context.Context, sources map[string]source, name cache.ObjectName, object simulate.Object, visit func(simulate.Object),
) error {
	const attempts = 10
	for range attempts {
		revisions := map[string]int{}
		for _, item := range object {
			revisions[item.GetResourceVersion()]++
		}
		if len(object) == 0 {
			return nil
		}
		if len(object) == len(sources) && len(revisions) == 1 {
			visit(object)
			return nil
		}
		clear(object)
		for key, s := range sources {
			item, err := s.get(ctx, name)
			if err != nil {
				return err
			}
			if item != nil {
				object[key] = item
			}
		}
	}
	if _, withEtcd := sources[simulate.InEtcd]; withEtcd {
		return fmt.Errorf("etcd and the API server disagree about %s: check that --etcd-servers and --etcd-prefix are this cluster's", name)
	}
	return fmt.Errorf("%s changes faster than it can be read in every version", name)
}
