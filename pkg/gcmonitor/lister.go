package gcmonitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/cluster/poll"
)

const (
	firstPageSize    = 250
	maxPageSize      = 5000
	targetPageBytes  = 2 << 20
	maxNamedFailures = 5
)

// lister fills one monitor.
type lister struct {
	client   *metaclient.Client
	catalog  *catalog.Catalog
	options  Options
	monitor  *Monitor
	resource schema.GroupVersionResource
	snapshot Snapshot
	pageSize int
	// mostListed and progressAt keep a list that starts over from passing for progress.
	listed, mostListed int
	progressAt         time.Time
	// lastingSince is when the first error came that waiting is unlikely to mend.
	lastingSince time.Time
	failures     []*SyncError
}

func newLister(monitors *Monitors, monitor *Monitor) *lister {
	return &lister{
		client: monitors.client, catalog: monitors.catalog, options: monitors.options, monitor: monitor, resource: monitor.query.Resource,
		pageSize: firstPageSize, progressAt: monitors.options.Clock.Now(),
	}
}

func (l *lister) run(ctx context.Context) (Snapshot, error) {
	namespaces := l.monitor.query.Namespaces
	if len(namespaces) > 0 {
		l.listEach(ctx, namespaces)
	} else if failure := l.list(ctx, metav1.NamespaceAll); failure != nil {
		l.failures = append(l.failures, failure)
		l.listEach(ctx, l.remainingNamespaces(ctx, failure))
	}
	byKey := func(a, b Object) int { return cmp.Compare(a.Key(), b.Key()) }
	slices.SortFunc(l.snapshot.Objects, byKey)
	l.snapshot.Objects = slices.CompactFunc(l.snapshot.Objects, func(a, b Object) bool { return byKey(a, b) == 0 })
	if l.snapshot.Next == nil {
		l.snapshot.Remaining = 0
	}
	if len(l.failures) == 0 {
		l.report(Synced, nil)
		return l.snapshot, nil
	}
	var messages []string
	for _, failure := range l.failures[:min(len(l.failures), maxNamedFailures)] {
		messages = append(messages, failure.Message)
	}
	if more := len(l.failures) - maxNamedFailures; more > 0 {
		messages = append(messages, fmt.Sprintf("and %d more", more))
	}
	err := &SyncError{Phase: l.failures[0].Phase, Cause: l.failures[0].Cause, Message: strings.Join(messages, "; ")}
	l.report(err.Phase, err)
	return l.snapshot, err
}

func (l *lister) listEach(ctx context.Context, namespaces []string) {
	for _, namespace := range namespaces[max(slices.Index(namespaces, l.monitor.query.From.namespace), 0):] {
		if l.endsAt(namespace, "") {
			return
		}
		if failure := l.list(ctx, namespace); failure != nil {
			l.failures = append(l.failures, failure)
		}
	}
}

// endsAt reports whether the snapshot has reached its limit, and notes where the next begins.
func (l *lister) endsAt(namespace, token string) bool {
	objects, limit := l.snapshot.Objects, l.monitor.query.Limit
	if l.snapshot.Next == nil && limit > 0 && len(objects) >= limit && len(l.failures) == 0 {
		l.snapshot.Next = &Position{namespace, metaclient.AtLatestRevision(token), objects[len(objects)-1].Key()}
	}
	return l.snapshot.Next != nil
}

// list reads one namespace, or all, to the end. An error is never taken for the end.
func (l *lister) list(ctx context.Context, namespace string) *SyncError {
	start, listedBefore, token := len(l.snapshot.Objects), l.listed, ""
	if from := l.monitor.query.From; from.namespace == namespace {
		token = from.token
	}
	for retries := 0; ; {
		page, err := l.page(ctx, namespace, token)
		if err == nil {
			l.add(page)
			if token, retries = page.Continue, 0; token == "" || l.endsAt(namespace, token) {
				return nil
			}
			continue
		}
		if l.pageSize > 1 && smallerMayHelp(err) {
			l.pageSize = max(l.pageSize/4, 1)
			continue
		}
		if next, ok := l.skipUnreadable(ctx, namespace, err); ok && next != token {
			token = next
			continue
		}
		if failure := l.giveUp(ctx, namespace, start, err); failure != nil {
			return failure
		}
		if fresh, expired := freshToken(err); expired {
			if token = fresh; token == "" {
				l.snapshot.Objects, l.listed = l.snapshot.Objects[:start], listedBefore
			}
		}
		retries++
		_ = poll.Sleep(ctx, l.options.Clock, max(poll.Backoff(retries), apierror.RetryAfter(err))) // giveUp notices a cancellation.
	}
}

func (l *lister) page(ctx context.Context, namespace, token string) (*metaclient.Page, error) {
	// A request that hangs is no progress either.
	ctx, cancel := context.WithTimeout(ctx, max(l.options.SyncTimeout, time.Second))
	defer cancel()
	if l.resource.Version == "" {
		found, err := l.catalog.Lookup(ctx, l.resource)
		if err != nil {
			return nil, err
		}
		l.resource = found.GVR
	}
	if token == "" && l.monitor.query.PreferEtcd {
		token = metaclient.FirstPageToken()
	}
	return l.client.List(ctx, catalog.Path(l.resource, namespace), min(l.pageSize, cmp.Or(l.monitor.query.Limit, maxPageSize)), token)
}

func (l *lister) add(page *metaclient.Page) {
	l.snapshot.ResourceVersion = cmp.Or(l.snapshot.ResourceVersion, page.ResourceVersion)
	l.snapshot.Remaining = ptr.Deref(page.RemainingItemCount, 0)
	for i := range page.Items {
		// A list that has had to start over shows the objects of earlier snapshots again.
		if object, keep := NewObject(&page.Items[i].ObjectMeta), l.monitor.query.Filter; object.Key() > l.monitor.query.From.after && (keep == nil || keep(object)) {
			l.snapshot.Objects = append(l.snapshot.Objects, object)
		}
	}
	if l.listed += len(page.Items); len(page.Items) > 0 {
		l.pageSize = max(min(l.pageSize*4, targetPageBytes*len(page.Items)/page.Bytes, maxPageSize), 1)
	}
	if l.listed > l.mostListed || page.Continue == "" {
		l.mostListed, l.progressAt = l.listed, l.options.Clock.Now()
	}
	if len(l.failures) == 0 {
		l.lastingSince = time.Time{}
	}
	l.report(NotSynced, nil)
}

// giveUp returns the failure to record, once err has lasted too long.
func (l *lister) giveUp(ctx context.Context, namespace string, start int, err error) *SyncError {
	phase, timeout, since, class := NotSynced, l.options.SyncTimeout, l.progressAt, apierror.Classify(err)
	if _, notFound := errors.AsType[*catalog.NotFoundError](err); notFound || apierrors.IsNotFound(err) {
		phase, timeout = Missing, l.options.GracePeriod
	} else if slices.Contains([]apierror.Class{apierror.Denied, apierror.Refused, apierror.Unreadable, apierror.Local}, class) {
		l.lastingSince = cmp.Or(l.lastingSince, l.options.Clock.Now())
		timeout, since = min(timeout, apierror.DeniedPatience), l.lastingSince
	} else if class == apierror.Unreachable {
		l.lastingSince = time.Time{} // A server that restarts again refuses everything again.
	}
	l.report(phase, err)
	if ctx.Err() == nil && l.options.Clock.Since(since) < timeout {
		return nil
	}
	what := l.resource.GroupResource().String()
	if namespace != "" {
		what += " in namespace " + namespace
	}
	if objects := l.snapshot.Objects[start:]; len(objects) > 0 {
		what += " after " + objects[len(objects)-1].Key()
	}
	return &SyncError{Phase: phase, Cause: err, Message: fmt.Sprintf("%s could not be listed for %s: %s", what, timeout, apierror.Message(err))}
}

func (l *lister) report(phase Phase, cause error) {
	l.monitor.setState(State{Phase: phase, ResourceVersion: l.snapshot.ResourceVersion, Listed: l.listed, Cause: cause})
}

// smallerMayHelp holds for a page that is too large for us or for a conversion
// webhook, and for one that has a bad object somewhere in it.
func smallerMayHelp(err error) bool {
	if errors.Is(err, metaclient.ErrTooLarge) || errors.Is(err, context.DeadlineExceeded) || apierrors.IsRequestEntityTooLargeError(err) {
		return true
	}
	class := apierror.Classify(err)
	_, expired := freshToken(err)
	return !expired && (class == apierror.DependencyDown || class == apierror.Unreadable || class == apierror.Unexplained)
}

// freshToken returns the token that comes with an expired one. It goes on at
// a later resourceVersion, which still shows every object that exists throughout.
func freshToken(err error) (token string, expired bool) {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
		return "", false
	}
	return status.ErrStatus.Continue, true
}
