package evidence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/svm-controller/svm-controller/internal/assurance"
	"github.com/svm-controller/svm-controller/internal/cluster/apiservers"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

// windowSize is how many names a count holds at once.
const windowSize = 20000

type listed struct {
	name     cache.ObjectName
	revision int64
}

func namesOf(objects []listed) []cache.ObjectName {
	names := make([]cache.ObjectName, len(objects))
	for i, object := range objects {
		names[i] = object.name
	}
	return names
}

// listObjects lists the objects, or with firstPage only a few of them.
func listObjects(ctx context.Context, client metadata.Interface, s assurance.Subject, firstPage bool) (objects []listed, err error) {
	err = eachPage(ctx, client, s, func() { objects = nil }, func(page []metav1.PartialObjectMetadata) bool {
		for _, item := range page {
			revision, _ := strconv.ParseInt(item.ResourceVersion, 10, 64) // It only orders a sample.
			objects = append(objects, listed{name: cache.NewObjectName(item.Namespace, item.Name), revision: revision})
		}
		return !firstPage || len(objects) == 0
	})
	return objects, err
}

// eachWindow lists the objects a part at a time, so that memory does not grow with their number. No part is empty.
// An aggregated API comes in one part, since its list cannot go on once the continue token has expired.
func eachWindow(ctx context.Context, client metadata.Interface, s assurance.Subject, visit func([]cache.ObjectName) error) error {
	var window []cache.ObjectName
	var visitErr error
	err := eachPage(ctx, client, s, func() { window = nil }, func(page []metav1.PartialObjectMetadata) bool {
		for i := range page {
			window = append(window, cache.MetaObjectToName(&page[i]))
		}
		if len(window) >= windowSize && !s.Aggregated {
			visitErr = visit(window)
			window = nil
		}
		return visitErr == nil
	})
	if err := cmp.Or(err, visitErr); err != nil || len(window) == 0 {
		return err
	}
	return visit(window)
}

// requireWholeLists returns an error unless the lists that follow are shown to have all that etcd does.
func requireWholeLists(ctx context.Context, scrape *apiservers.Scrape, s assurance.Subject) error {
	lists, err := checkLists(ctx, scrape, s)
	if err == nil && lists.Verdict != verdict.Fine {
		return errors.New(lists.Describe(nil))
	}
	return err
}

// eachPage lists while more returns true. If a continue token expires, it goes on at the latest revision, which still
// has every object that exists throughout. The list of an aggregated API begins again instead.
func eachPage(
	ctx context.Context, client metadata.Interface, s assurance.Subject, begin func(), more func([]metav1.PartialObjectMetadata) bool,
) error {
	first := pager.FromEtcd(listPageSize)
	recoverFrom := goOnIfExpired
	if s.Aggregated {
		first = metav1.ListOptions{Limit: listPageSize}
		recoverFrom = pager.GiveUp
	}
	beginsAgain := func(err error) bool { return s.Aggregated && apierrors.IsResourceExpired(err) }
	return retry.OnError(retry.DefaultRetry, beginsAgain, func() error {
		begin()
		for _, namespace := range s.Resource.Scopes(s.Namespaces) {
			list := pager.Pager[*metav1.PartialObjectMetadataList]{
				List:    client.Resource(s.Resource.GVR).Namespace(namespace).List,
				First:   first,
				Recover: recoverFrom,
			}
			for page, err := range list.Pages(ctx) {
				if err != nil {
					return fmt.Errorf("listing %s: %w", s.Resource, err)
				}
				if !more(page.Items) {
					return nil
				}
			}
		}
		return nil
	})
}

// goOnIfExpired retries nothing else: an error is evidence, or an outage for the caller to wait out.
func goOnIfExpired(options *metav1.ListOptions, err error) error {
	latest := metaclient.AtLatestRevision(options.Continue)
	if !apierrors.IsResourceExpired(err) || latest == options.Continue {
		return err
	}
	options.Continue = latest
	return nil
}
