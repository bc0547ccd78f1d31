package migrator

import (
	"context"
	"errors"
	"fmt"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// list gets the metadata of every object. If some could not be listed, the
// snapshot has the rest, and gap is the failure that the migration ends in.
func (r *run) list(ctx context.Context, t target) (snapshot gcmonitor.Snapshot, gap *Error, err error) {
	query := gcmonitor.Query{Resource: t.resource.GVR, Namespaces: r.request.Namespaces}
	if r.resume != nil {
		query.NotOlderThan = r.resume.Watermark
	}
	monitor, release := r.monitors.Acquire(ctx, query)
	defer release()
	r.status.set(ReasonListing, "listing "+t.resource.String())
	defer r.reportEvery(ctx, func() { r.status.set(describeMonitor(t, monitor.State())) })()

	snapshot, err = monitor.Wait(ctx)
	failure, failed := errors.AsType[*gcmonitor.SyncError](err)
	switch {
	case !failed:
		return snapshot, nil, err
	case failure.Phase == gcmonitor.Missing:
		return snapshot, failf(ReasonResourceNotFound, "%s", failure), nil
	default:
		return snapshot, failf(failureReason(apierror.Classify(failure.Cause), ReasonMonitorNotSynced), "%s", failure), nil
	}
}

func describeMonitor(t target, state gcmonitor.State) (Reason, string) {
	switch {
	case state.Phase == gcmonitor.Missing:
		return ReasonWaitingForResource, fmt.Sprintf("listing %s: %s", t.resource, apierror.Message(state.Cause))
	case state.Cause != nil:
		return ReasonOutage, fmt.Sprintf("listing %s: %s", t.resource, apierror.Message(state.Cause))
	default:
		return ReasonListing, fmt.Sprintf("listing %s: %d so far", t.resource, state.Listed)
	}
}
