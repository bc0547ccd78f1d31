package apiservers

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	"github.com/svm-controller/svm-controller/internal/safetext"
)

// Only the first page of a list can be had from etcd, with the number of the rest. Equal numbers can hide a swap, so
// each object of the cache is then looked up: if etcd has them all, and no more than those, the cache lacks none.

const (
	comparePageSize = 500
	compareInFlight = 16
)

// fromEtcd lists at the latest revision, bypassing the watch cache. "0" is refused beside Exact, while "00" is parsed
// as zero, for which the cache has no snapshot. Kubernetes does not promise this, so the caller checks who answered.
func fromEtcd(options metav1.ListOptions) metav1.ListOptions {
	options.ResourceVersion = "00"
	options.ResourceVersionMatch = metav1.ResourceVersionMatchExact
	return options
}

// cacheDiffers says how a watch cache differs from etcd.
type cacheDiffers string

func (d cacheDiffers) Error() string { return string(d) }

// objectState is zero for an object that does not exist.
type objectState struct {
	uid             types.UID
	resourceVersion string
}

func statesOf(list *metav1.PartialObjectMetadataList) map[cache.ObjectName]objectState {
	states := map[cache.ObjectName]objectState{}
	for i := range list.Items {
		object := &list.Items[i]
		states[cache.MetaObjectToName(object)] = objectState{uid: object.UID, resourceVersion: object.ResourceVersion}
	}
	return states
}

// compareWithEtcd returns a cacheDiffers, or the error of a request. It repeats the comparison so many times,
// so that each server is compared even when a load balancer picks the server for each request.
func compareWithEtcd(ctx context.Context, client metadata.Getter, namespaces []string, times int) error {
	for _, namespace := range namespaces {
		c := comparison{client: client, namespace: namespace, times: times}
		if times > 1 {
			c.lookedUp = map[cache.ObjectName]objectState{}
		}
		for range times {
			if err := c.run(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

type comparison struct {
	client    metadata.Getter
	namespace string
	times     int
	// lookedUp, if not nil, has the objects that an earlier run has found in etcd.
	lookedUp map[cache.ObjectName]objectState
}

func (c comparison) run(ctx context.Context) error {
	lists := c.client.Namespace(c.namespace)
	listed, err := lists.List(ctx, metav1.ListOptions{Limit: comparePageSize, Continue: metaclient.FirstPageToken()})
	if err != nil {
		return err
	}
	stored, err := lists.List(ctx, fromEtcd(metav1.ListOptions{Limit: comparePageSize}))
	switch {
	case err != nil:
		return err
	case metaclient.Later(listed.ResourceVersion, stored.ResourceVersion):
		return cacheDiffers("its watch cache is at a revision that etcd has not reached")
	case listed.Continue != "" || stored.Continue != "":
		return c.compareAllPages(ctx, stored)
	}
	inCache := statesOf(listed)
	for name, state := range statesOf(stored) {
		if inCache[name] != state && !metaclient.Later(state.resourceVersion, listed.ResourceVersion) {
			return objectDiffers(name)
		}
	}
	return nil
}

// compareAllPages pages through the cache at the revision of etcd's first page.
func (c comparison) compareAllPages(ctx context.Context, stored *metav1.PartialObjectMetadataList) error {
	revision := stored.ResourceVersion
	firstPage := statesOf(stored)
	inEtcd := int64(len(stored.Items)) + ptr.Deref(stored.RemainingItemCount, 0)
	cached := pager.Pager[*metav1.PartialObjectMetadataList]{
		List: c.client.Namespace(c.namespace).List,
		First: metav1.ListOptions{
			Limit:                comparePageSize,
			ResourceVersion:      revision,
			ResourceVersionMatch: metav1.ResourceVersionMatchExact,
		},
		// CheckLists retries the whole comparison, since this revision may have expired.
		Recover: func(_ *metav1.ListOptions, err error) error { return err },
	}
	var inCache int64
	for page, err := range cached.Pages(ctx) {
		if err != nil {
			return err
		}
		inCache += int64(len(page.Items))
		if err := c.lookUpEach(ctx, statesOf(page), firstPage, revision); err != nil {
			return err
		}
	}
	if inCache != inEtcd {
		return cacheDiffers(fmt.Sprintf("etcd has %d objects, and its watch cache %d", inEtcd, inCache))
	}
	return nil
}

func (c comparison) lookUpEach(ctx context.Context, listed, known map[cache.ObjectName]objectState, revision string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(compareInFlight)
	for name, state := range listed {
		if known[name] == state || c.lookedUp[name] == state {
			continue
		}
		if c.lookedUp != nil {
			c.lookedUp[name] = state
		}
		group.Go(func() error { return c.lookUp(ctx, name, state, revision) })
	}
	return group.Wait()
}

// lookUp finds out whether etcd had an object at a revision as the cache listed it. It lists by
// name, and does not get, so that it needs no other permission than the list itself.
func (c comparison) lookUp(ctx context.Context, name cache.ObjectName, listed objectState, revision string) error {
	byName := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name.Name).String()}
	list, err := c.client.Namespace(name.Namespace).List(ctx, fromEtcd(byName))
	if err != nil {
		return err
	}
	stored := statesOf(list)[name]
	writtenSince := stored.uid == listed.uid && metaclient.Later(stored.resourceVersion, revision)
	if stored == listed || writtenSince {
		return nil
	}
	// The object may have been deleted since the revision. A sound cache has then seen that too.
	for range c.times {
		list, err := c.client.Namespace(name.Namespace).List(ctx, byName)
		if err != nil {
			return err
		}
		if statesOf(list)[name] == listed {
			return objectDiffers(name)
		}
	}
	return nil
}

func objectDiffers(name cache.ObjectName) error {
	return cacheDiffers(fmt.Sprintf("its watch cache lacks %s, or has another state of it", safetext.Line(name.String())))
}
