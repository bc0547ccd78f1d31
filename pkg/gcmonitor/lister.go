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
	"github.com/svm-controller/svm-controller/internal/cluster/pager"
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
		client:     monitors.client,
		catalog:    monitors.catalog,
		options:    monitors.options,
		monitor:    monitor,
		resource:   monitor.query.Resource,
		pageSize:   firstPageSize,
		progressAt: monitors.options.Clock.Now(),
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
	objects := l.snapshot.Objects
	limit := l.monitor.query.Limit
	full := limit > 0 && len(objects) >= limit
	if full && l.snapshot.Next == nil && len(l.failures) == 0 {
		l.snapshot.Next = &Position{
			namespace: namespace,
			token:     metaclient.AtLatestRevision(token),
			after:     objects[len(objects)-1].Key(),
		}
	}
	return l.snapshot.Next != nil
}

// namespaceList is the progress of the list of one namespace, or of all.
type namespaceList struct {
	namespace string
	// keptBefore and listedBefore are the lister's numbers when this list began, to which it goes back if it starts over.
	keptBefore, listedBefore int
	// retries counts the waits since the last page.
	retries int
}

// list reads one namespace, or all, to the end. An error is never taken for the end.
func (l *lister) list(ctx context.Context, namespace string) *SyncError {
	progress := &namespaceList{namespace: namespace, keptBefore: len(l.snapshot.Objects), listedBefore: l.listed}
	var failure *SyncError
	list := pager.Pager[*metaclient.Page]{
		// The lister sizes its own pages, by the bytes of the last.
		List: func(ctx context.Context, options metav1.ListOptions) (*metaclient.Page, error) {
			return l.page(ctx, namespace, options.Continue)
		},
		Recover: func(options *metav1.ListOptions, err error) error {
			failure = l.recoverFrom(ctx, progress, options, err)
			if failure != nil {
				return failure
			}
			return nil
		},
	}
	if from := l.monitor.query.From; from.namespace == namespace {
		list.First.Continue = from.token
	}
	for page, err := range list.Pages(ctx) {
		if err != nil {
			return failure
		}
		l.add(page)
		progress.retries = 0
		if page.Continue != "" && l.endsAt(namespace, page.Continue) {
			break
		}
	}
	return nil
}

// recoverFrom prepares another try at a page that failed, or returns the failure that ends the list.
func (l *lister) recoverFrom(ctx context.Context, progress *namespaceList, options *metav1.ListOptions, err error) *SyncError {
	if l.pageSize > 1 && smallerMayHelp(err) {
		l.pageSize = max(l.pageSize/4, 1)
		return nil
	}
	next, skipped := l.skipUnreadable(ctx, progress.namespace, err)
	if skipped && next != options.Continue {
		options.Continue = next
		return nil
	}
	if failure := l.giveUp(ctx, progress, err); failure != nil {
		return failure
	}
	if fresh, expired := freshToken(err); expired {
		options.Continue = fresh
		if fresh == "" {
			l.snapshot.Objects = l.snapshot.Objects[:progress.keptBefore]
			l.listed = progress.listedBefore
		}
	}
	progress.retries++
	delay := max(poll.Backoff(progress.retries), apierror.RetryAfter(err))
	_ = poll.Sleep(ctx, l.options.Clock, delay) // giveUp notices a cancellation.
	return nil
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
	limit := min(l.pageSize, cmp.Or(l.monitor.query.Limit, maxPageSize))
	return l.client.List(ctx, catalog.Path(l.resource, namespace), limit, token)
}

func (l *lister) add(page *metaclient.Page) {
	query := &l.monitor.query
	l.snapshot.ResourceVersion = cmp.Or(l.snapshot.ResourceVersion, page.ResourceVersion)
	l.snapshot.Remaining = ptr.Deref(page.RemainingItemCount, 0)
	for i := range page.Items {
		object := NewObject(&page.Items[i].ObjectMeta)
		// A list that has had to start over shows the objects of earlier snapshots again.
		isNew := object.Key() > query.From.after
		if isNew && (query.Filter == nil || query.Filter(object)) {
			l.snapshot.Objects = append(l.snapshot.Objects, object)
		}
	}
	l.listed += len(page.Items)
	if len(page.Items) > 0 {
		fitting := targetPageBytes * len(page.Items) / page.Bytes
		l.pageSize = max(min(l.pageSize*4, fitting, maxPageSize), 1)
	}
	if l.listed > l.mostListed || page.Continue == "" {
		l.mostListed = l.listed
		l.progressAt = l.options.Clock.Now()
	}
	if len(l.failures) == 0 {
		l.lastingSince = time.Time{}
	}
	l.report(NotSynced, nil)
}

// giveUp returns the failure to record, once err has lasted too long.
func (l *lister) giveUp(ctx context.Context, progress *namespaceList, err error) *SyncError {
	phase := NotSynced
	timeout := l.options.SyncTimeout
	since := l.progressAt
	class := apierror.Classify(err)
	_, undiscovered := errors.AsType[*catalog.NotFoundError](err)
	switch {
	case undiscovered || apierrors.IsNotFound(err):
		phase = Missing
		timeout = l.options.GracePeriod
	case class == apierror.Denied, class == apierror.Refused, class == apierror.Unreadable, class == apierror.Local:
		l.lastingSince = cmp.Or(l.lastingSince, l.options.Clock.Now())
		since = l.lastingSince
		timeout = min(timeout, apierror.DeniedPatience)
	case class == apierror.Unreachable:
		l.lastingSince = time.Time{} // A server that restarts again refuses everything again.
	}
	l.report(phase, err)
	if ctx.Err() == nil && l.options.Clock.Since(since) < timeout {
		return nil
	}
	what := l.resource.GroupResource().String()
	if progress.namespace != "" {
		what += " in namespace " + progress.namespace
	}
	if objects := l.snapshot.Objects[progress.keptBefore:]; len(objects) > 0 {
		what += " after " + objects[len(objects)-1].Key()
	}
	message := fmt.Sprintf("%s could not be listed for %s: %s", what, timeout, apierror.Message(err))
	return &SyncError{Phase: phase, Cause: err, Message: message}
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
