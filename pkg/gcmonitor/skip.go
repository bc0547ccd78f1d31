package gcmonitor

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
)

// One bad object fails every page that holds it. The functions here reach the
// objects behind it. Each records a failure, so none can lead to a synced monitor.

var unreadableKey = regexp.MustCompile(`unable to transform key "([^"]+)"`)

// skipUnreadable records the object that a page of one could not read, and returns a token that starts after it.
func (l *lister) skipUnreadable(ctx context.Context, namespace string, err error) (token string, ok bool) {
	path := strings.Split(etcdKeyIn(err), "/")
	if len(path) < 3 || apierror.Classify(err) != apierror.Unreadable {
		return "", false
	}
	resource, lookupErr := l.catalog.Lookup(ctx, l.resource)
	if lookupErr != nil {
		return "", false
	}
	meta := metav1.ObjectMeta{Name: path[len(path)-1]}
	if resource.Namespaced {
		meta.Namespace = path[len(path)-2]
	}
	object := NewObject(&meta)
	if n := len(l.snapshot.Objects); n > 0 && l.snapshot.Objects[n-1] == object {
		return "", false
	}
	l.snapshot.Objects = append(l.snapshot.Objects, object)
	l.failures = append(l.failures, &SyncError{
		Phase:   NotSynced,
		Cause:   err,
		Message: fmt.Sprintf("%s could not be listed: %s", object.Key(), apierror.Message(err)),
	})
	l.progressAt = l.options.Clock.Now()
	return metaclient.TokenFrom(strings.TrimPrefix(object.Key(), namespace+"/") + "\x00"), true
}

func etcdKeyIn(err error) string {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsStoreReadError(err) {
		if details := status.ErrStatus.Details; details != nil && len(details.Causes) > 0 {
			return details.Causes[0].Field
		}
	}
	if match := unreadableKey.FindStringSubmatch(err.Error()); match != nil {
		return match[1]
	}
	return ""
}

// remainingNamespaces returns the namespaces that a list of all did not get through.
func (l *lister) remainingNamespaces(ctx context.Context, failure *SyncError) []string {
	if !smallerMayHelp(failure.Cause) || errors.Is(failure.Cause, context.DeadlineExceeded) {
		return nil
	}
	if resource, err := l.catalog.Lookup(ctx, l.resource); err != nil || !resource.Namespaced {
		return nil
	}
	var namespaces []string
	list := pager.Pager[*metaclient.Page]{
		List:    l.client.Lister("/api/v1/namespaces"),
		First:   metav1.ListOptions{Limit: maxPageSize},
		Recover: pager.GiveUp,
	}
	// An error can be ignored: the failure already says that the rest was not listed.
	_ = list.Each(ctx, func(page *metaclient.Page) {
		for _, item := range page.Items {
			namespaces = append(namespaces, item.Name)
		}
	})
	if n := len(l.snapshot.Objects); n > 0 {
		reached := l.snapshot.Objects[n-1].Key()
		namespaces = slices.DeleteFunc(namespaces, func(namespace string) bool { return namespace+"/" < reached })
	}
	return namespaces
}
