package evidence

import (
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
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
	"github.com/svm-controller/svm-controller/internal/verdict"
)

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

// requireWholeLists returns an error unless the lists that follow are shown to have all that etcd does.
func requireWholeLists(ctx context.Context, scrape *apiservers.Scrape, s assurance.Subject) error {
	lists, err := checkLists(ctx, scrape, s)
	if err == nil && lists.Verdict != verdict.Fine {
		return errors.New(lists.Describe(nil))
	}
	return err
}

// eachPage lists while more returns true. It begins again if a continue token expires.
func eachPage(
	ctx context.Context, client metadata.Interface, s assurance.Subject, begin func(), more func([]metav1.PartialObjectMetadata) bool,
) error {
	first := pager.FromEtcd(listPageSize)
	if s.Aggregated {
		first = metav1.ListOptions{Limit: listPageSize}
	}
	return retry.OnError(retry.DefaultRetry, apierrors.IsResourceExpired, func() error {
		begin()
		for _, namespace := range s.Resource.Scopes(s.Namespaces) {
			list := pager.Pager[*metav1.PartialObjectMetadataList]{
				List:    client.Resource(s.Resource.GVR).Namespace(namespace).List,
				First:   first,
				Recover: pager.GiveUp, // An error is evidence, or an outage for the caller to wait out.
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
