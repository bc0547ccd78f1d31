package migrator

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/resourceversion"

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

// base returns the checkpoint to start from: the saved one if it still counts,
// or else an empty one whose watermark is the snapshot's resourceVersion.
func (r *run) base(t target, snapshot gcmonitor.Snapshot) checkpoint {
	if r.resume != nil && after(r.resume.Watermark, snapshot.ResourceVersion) {
		r.forget("the checkpoint is ahead of the cluster, which may have been restored from a backup")
	}
	if r.resume != nil {
		return *r.resume
	}
	return checkpoint{Format: checkpointFormat, Scope: scope(r.request, t), Servers: t.servers.Mark, Watermark: snapshot.ResourceVersion}
}

// dropVoidCheckpoint forgets work that was towards another target.
func (r *run) dropVoidCheckpoint(t target) {
	if r.resume == nil {
		return
	}
	if r.resume.Scope != scope(r.request, t) {
		r.forget("the checkpoint is for another storage version, CRD generation or scope")
	} else if why := r.prover.Moved(r.resume.Servers, t.servers); why != "" {
		r.forget(why)
	}
}

// after reports whether resourceVersion a is known to be later than b.
func after(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}
