// Package writer has the API server store one object again, unchanged, and says what became of it.
package writer

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/internal/metaclient"
	"github.com/svm-controller/svm-controller/internal/pacing"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// maxConflicts is how often one attempt follows an object that others keep writing.
const maxConflicts = 10

// Client is the part of metaclient.Client that a Writer uses.
type Client interface {
	Do(context.Context, metaclient.Request) (metaclient.Reply, error)
	Size(ctx context.Context, path string) (int64, error)
}

// Writer writes the objects of one resource. It is safe for concurrent use.
type Writer struct {
	Client Client
	Flow   *pacing.Flow
	Clock  clock.Clock
	// Resource is in the version through which objects are written.
	Resource    catalog.Resource
	CRD         *crd.Definition // Nil for other resources.
	Subresource string
	DryRun      bool
	Trimming    bool // The CRD's storedVersions will be trimmed afterwards.
	// RelabelAll moves all managedFields entries to the version written through, and RelabelOld only those at risk.
	RelabelAll, RelabelOld bool
	RefuseMutation         bool // Dry-run each write first, and fail an object that would change.
	OnWrite                func(latency time.Duration)
	Warn                   func(string)
	compareWhole           bool // A change need not show in metadata.
}

// Task is one object's work, kept between attempts.
type Task struct {
	Object gcmonitor.Object
	// Known is the outcome if the object is in the new form already, and only needs its relabel.
	Known Outcome
	// erased has the managedFields that the server dropped during our write, until they are back.
	erased []metav1.ManagedFieldsEntry
}

// Try makes one attempt to give an object an outcome. It believes no error that
// says the object is gone or was written: it reads the object to see.
func (w *Writer) Try(ctx context.Context, task *Task) (Result, error) {
	seen := observed{Object: task.Object}
	mustRead := seen.ResourceVersion() == "" || w.compareWhole || task.erased != nil ||
		w.NeedsRelabel(seen.Object) && !w.relabelsByIndex(seen.Object)
	var writeErr error
	for range maxConflicts {
		if mustRead {
			now, err := w.read(ctx, w.endpoint(seen.Object), seen.Object)
			switch {
			case apierror.IsGone(err, w.Resource.GVR.Resource, seen.NamespacedName().Name):
				return Result{Outcome: Deleted}, nil
			case err != nil && writeErr != nil && refused(err): // The write's refusal says more.
				return Result{}, writeErr
			case err != nil:
				return Result{}, err
			case now.ResourceVersion() == seen.ResourceVersion() && writeErr != nil:
				return Result{}, writeErr
			case now.ResourceVersion() != seen.ResourceVersion() && seen.ResourceVersion() != "":
				task.Known = Superseded
			}
			if now.UID() != seen.UID() {
				task.erased = nil
			}
			seen = now
		}
		if task.Known != Pending && !w.NeedsRelabel(seen.Object) && task.erased == nil {
			return Result{Outcome: task.Known}, nil
		}
		result, err := w.rewrite(ctx, task, seen)
		// A deleted, replaced or updated object can cause a refusal. Some servers answer 403 for a deleted one.
		if err == nil || !apierrors.IsConflict(err) && !refused(err) {
			return result, err
		}
		mustRead, writeErr = true, err
	}
	return Result{}, writeErr
}

// rewrite writes an object as it was seen, and says what that did to it.
func (w *Writer) rewrite(ctx context.Context, task *Task, seen observed) (Result, error) {
	op := write{object: seen.Object, through: w.endpoint(seen.Object)}
	if err := w.planRelabel(task, seen, &op); err != nil {
		return failed(ReasonManagedFields, "%s", err), nil
	}
	var written observed
	var changes []string
	for i, dryRun := range w.dryRuns(op) {
		if i > 0 {
			w.Flow.Charge()
		}
		op.dryRun = dryRun
		var err error
		if written, err = w.send(ctx, op); err != nil {
			return Result{}, err
		}
		if err := w.checkOwnersKept(task, op, written); err != nil {
			return Result{}, err
		}
		if changes = changedFields(seen, written); len(changes) > 0 && dryRun && w.RefuseMutation {
			return failed(ReasonWouldMutate, "admission would change %s", joinNames(changes)), nil
		}
	}
	var findings []Note
	if op.relabels() && w.DryRun {
		findings = append(findings, note(ReasonRelabelled, "managedFields would move to %s: %s", op.through.Version, joinNames(owners(seen.Object, w.moves))))
	}
	if len(changes) > 0 {
		findings = append(findings, note(ReasonMutated, "changed by admission: %s", joinNames(changes)))
	}
	pruned, err := w.predictPruning(ctx, seen, changes)
	outcome := Rewritten
	if written.ResourceVersion() == seen.ResourceVersion() || w.DryRun {
		outcome = Current
	}
	return Result{Outcome: outcome, Relabelled: op.relabels(), Notes: append(findings, pruned...)}, err
}

// dryRuns returns, for each request of a write, whether it is a dry run.
func (w *Writer) dryRuns(op write) []bool {
	switch {
	case w.DryRun:
		return []bool{true}
	case w.RefuseMutation, op.relabels() && w.CRD.ConvertsByWebhook():
		return []bool{true, false}
	default:
		return []bool{false}
	}
}

// refused reports whether the server turned a request down, rather than failed at it.
func refused(err error) bool {
	class := apierror.Classify(err)
	return class == apierror.Refused || class == apierror.Denied
}
