package migrator

import (
	"context"
	"errors"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// windows lists a resource a part at a time, so that memory does not grow with the number of objects.
type windows struct {
	target   target
	query    gcmonitor.Query
	monitors *gcmonitor.Monitors
	status   *reporter

	gcmonitor.Snapshot
	// unlisted is set if some objects could not be listed. The window then has all the rest, and the migration ends in that failure.
	unlisted *Error
}

// next lists the first window, or the one after the present.
func (w *windows) next(ctx context.Context) (err error) {
	if w.Next != nil {
		w.query.From = *w.Next
	}
	monitor, release := w.monitors.Acquire(ctx, w.query)
	defer release()
	show := func() { w.status.set(describeMonitor(w.target, monitor.State())) }
	if w.Next == nil {
		w.status.set(ReasonListing, "listing "+w.target.resource.String())
	} else { // The pass goes on reporting its progress.
		defer w.status.clearWait()
		show = func() {
			if state := monitor.State(); state.Cause != nil {
				w.status.showWait(describeMonitor(w.target, state))
			}
		}
	}
	stopReporting := w.status.every(ctx, show)
	defer stopReporting()

	w.Snapshot, err = monitor.Wait(ctx)
	failure, failed := errors.AsType[*gcmonitor.SyncError](err)
	switch {
	case !failed:
		return err
	case failure.Phase == gcmonitor.Missing:
		w.unlisted = failf(ReasonResourceNotFound, "%s", failure)
	case apierror.IsLostVersion(failure.Cause):
		w.unlisted = failf(ReasonMonitorNotSynced, "objects are stored in a version that %s: %s", w.target.lostVersionRemedy(), failure)
	default:
		w.unlisted = failf(failureReason(apierror.Classify(failure.Cause), ReasonMonitorNotSynced), "%s", failure)
	}
	return nil
}

// aggregated reports whether another server than kube-apiserver has a resource.
func aggregated(resource catalog.Resource, definition *crdmodel.Definition) bool {
	return definition == nil && !crdmodel.IsBuiltIn(resource.GVR.Group)
}

func describeMonitor(t target, state gcmonitor.State) (Reason, string) {
	switch {
	case state.Phase == gcmonitor.Missing:
		return ReasonWaitingForResource, fmt.Sprintf("listing %s: %s", t.resource, apierror.Message(state.Cause))
	case state.Cause != nil && apierror.Classify(state.Cause) == apierror.Unreadable: // No wait would mend that.
		return ReasonListing, fmt.Sprintf("listing %s: the API server cannot read a stored value: %s", t.resource, apierror.Message(state.Cause))
	case state.Cause != nil:
		return ReasonOutage, fmt.Sprintf("listing %s: %s", t.resource, apierror.Message(state.Cause))
	default:
		return ReasonListing, fmt.Sprintf("listing %s: %d so far", t.resource, state.Listed)
	}
}

// warnOfMissingNamespaces keeps a misspelt namespace from passing for one that needed nothing.
func (w *windows) warnOfMissingNamespaces(ctx context.Context, client *metaclient.Client) {
	var missing, empty []string
	wholeList := w.Next == nil && w.query.Filter == nil
	for _, namespace := range w.query.Namespaces {
		first, _ := search(w.Objects, namespace+"/")
		if first < len(w.Objects) && w.Objects[first].NamespacedName().Namespace == namespace {
			continue
		}
		_, err := client.Do(ctx, metaclient.Request{Path: "/api/v1/namespaces/" + namespace, Accept: metaclient.AcceptMetadata})
		if apierror.IsGone(err, "namespaces", namespace) {
			missing = append(missing, namespace)
		} else if err != nil && wholeList {
			empty = append(empty, namespace)
		}
	}
	if len(missing) > 0 {
		w.status.warn("these namespaces do not exist: " + safetext.List(missing, len(missing), 8))
	}
	if len(empty) > 0 {
		w.status.warn("these namespaces have no objects, and may not exist: " + safetext.List(empty, len(empty), 8))
	}
}
