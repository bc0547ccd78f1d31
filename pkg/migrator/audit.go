package migrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	"github.com/svm-controller/svm-controller/internal/engine/writer"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const (
	checkingHistory = "checking that the work is still in etcd"
	// witnessesPerStop allows for objects that others have written or deleted since.
	witnessesPerStop = 3
	maxRestores      = 5
)

// auditor makes sure that a restore of etcd has not undone the work. It goes by the
// objects, since the revision can be made to jump, and soon catches up by itself.
type auditor struct {
	namespaces []string
	monitors   *gcmonitor.Monitors
	client     *metaclient.Client
	status     *reporter

	restores int
	// newest are the last objects that were written, as of the last audit.
	newest []gcmonitor.Object
}

// audit lists the objects again. Each must be past the watermark, or be just as it was seen in the new form.
func (a *auditor) audit(ctx context.Context, done passResult) error {
	a.newest = nil
	if !done.writer.Ordered() || !metaclient.Later(done.watermark, "1") {
		return nil
	}
	done.tracker.unwritten.sort()
	witnesses := newWitnesses(append(done.tracker.stops(), done.watermark))
	monitor, release := a.monitors.Acquire(ctx, gcmonitor.Query{
		Resource:   done.writer.Resource.GVR,
		Namespaces: a.namespaces,
		PreferEtcd: !aggregated(done.writer.Resource, done.writer.CRD),
		Filter: func(object gcmonitor.Object) bool {
			witnesses.offer(object)
			return !metaclient.Later(object.ResourceVersion(), done.watermark) && !done.tracker.unwritten.has(object)
		},
	})
	defer release()
	stopReporting := a.status.every(ctx, func() {
		if cause := monitor.State().Cause; cause != nil {
			a.status.showWait(ReasonOutage, checkingHistory+": "+apierror.Message(cause))
		} else {
			a.status.clearWait()
		}
	})
	defer stopReporting()

	undone, err := monitor.Wait(ctx)
	failure, failed := errors.AsType[*gcmonitor.SyncError](err)
	switch {
	case len(undone.Objects) > 0 && undone.Objects[0].ResourceVersion() != "":
		return a.restored(ctx, done.writer, undone.Objects[0])
	case failed:
		return failf(failureReason(apierror.Classify(failure.Cause), ReasonMonitorNotSynced), "%s: %s", checkingHistory, failure)
	case err != nil:
		return err
	}
	a.newest = witnesses.newest[len(witnesses.stops)]
	return a.examine(ctx, done.writer, witnesses.newest...)
}

// stillHolds is a cheap audit for the time since the last: a restore that undoes any write undoes the newest.
func (a *auditor) stillHolds(ctx context.Context, done passResult) error {
	return a.examine(ctx, done.writer, a.newest)
}

// examine reads witnesses from etcd. A list comes from the API server's cache, which a restore can leave ahead.
func (a *auditor) examine(ctx context.Context, w *writer.Writer, groups ...[]gcmonitor.Object) error {
	unchanged := map[gcmonitor.Object]bool{}
	for _, group := range groups {
		for _, witness := range group {
			if unchanged[witness] {
				break
			}
			var stored string
			err := a.status.retry(ctx, checkingHistory, ReasonRequestFailed, func() (err error) {
				stored, err = w.ResourceVersion(ctx, witness)
				return err
			})
			if err != nil {
				return err
			}
			if metaclient.Later(witness.ResourceVersion(), stored) {
				return a.restored(ctx, w, witness)
			}
			if stored == witness.ResourceVersion() {
				unchanged[witness] = true
				break
			}
		}
	}
	return nil
}

// restored starts the run over after a restore of etcd. It first waits until lists show the object as etcd has it:
// a watch cache that is still ahead of etcd could lack other objects too.
func (a *auditor) restored(ctx context.Context, w *writer.Writer, object gcmonitor.Object) error {
	why := fmt.Sprintf("%s is back in an earlier state, so etcd was restored from a backup", object.Key())
	a.restores++
	if a.restores > maxRestores {
		a.status.update(func(s *Status) { s.Checkpoint = "" })
		return failf(ReasonStaleObjects, "the work was undone %d times: %s", a.restores, why)
	}
	a.status.reset("started over: " + why)
	err := a.status.retry(ctx, "etcd was restored from a backup", ReasonRequestFailed, func() error {
		name := object.NamespacedName()
		listed, err := a.client.ListNamed(ctx, catalog.Path(w.Resource.GVR, name.Namespace), name.Name)
		if err != nil || len(listed.Items) == 0 {
			return err
		}
		stored, err := w.ResourceVersion(ctx, object)
		if err == nil && metaclient.Later(listed.Items[0].ResourceVersion, stored) {
			return apierror.Outage{Err: errors.New("an API server still lists what etcd held before. Restart the API servers")}
		}
		return err
	})
	return cmp.Or[error](err, startOver(why))
}

// witnesses keeps the objects that were written last before each stop, and last of all.
type witnesses struct {
	stops  []string
	newest [][]gcmonitor.Object
}

func newWitnesses(stops []string) *witnesses {
	return &witnesses{stops: stops, newest: make([][]gcmonitor.Object, len(stops)+1)}
}

func (w *witnesses) offer(object gcmonitor.Object) {
	version := object.ResourceVersion()
	for i, newest := range w.newest {
		if i < len(w.stops) && metaclient.Later(version, w.stops[i]) {
			continue
		}
		at := slices.IndexFunc(newest, func(other gcmonitor.Object) bool { return metaclient.Later(version, other.ResourceVersion()) })
		if at < 0 {
			at = len(newest)
		}
		if at < witnessesPerStop {
			w.newest[i] = slices.Insert(newest, at, object)[:min(len(newest)+1, witnessesPerStop)]
		}
	}
}
