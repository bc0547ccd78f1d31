// Package writer has the API server store one object again, unchanged, and says what became of it.
package writer

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/catalog"
	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/internal/crdschema"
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
	Resource catalog.Resource
	CRD      *crd.Definition // Nil for other resources, which need no Schemas or Pruning either.
	Schemas  crdschema.Schemas
	Pruning  *Pruning
	// Serves reports whether the API server has the resource in an apiVersion.
	Serves      func(ctx context.Context, apiVersion string) bool
	Subresource string
	DryRun      bool
	Trimming    bool // The CRD's storedVersions will be trimmed afterwards.
	// RelabelAll moves all managedFields entries to the version written through, and RelabelOld only those at risk.
	RelabelAll, RelabelOld bool
	RefuseMutation         bool // Dry-run each write first, and fail an object that would change.
	OnWrite                func(latency time.Duration)
	Warn                   func(string)
	compareWhole           bool // A change need not show in metadata.
	triedStatus            atomic.Bool
}

// Task is one object's work, kept between attempts.
type Task struct {
	Object gcmonitor.Object
	// Known is the outcome if the object is in the new form already, and only needs its relabel.
	Known Outcome
	// erased has the managedFields that the server dropped during our write, until they are back.
	erased []metav1.ManagedFieldsEntry
	// pruned is the finding about the original that was saved at the resourceVersion savedAt.
	pruned  []Note
	savedAt string
}

// WentBackError says that etcd holds an earlier state of an object than one that was seen. Only a restore does that.
type WentBackError struct{ Object gcmonitor.Object }

func (e WentBackError) Error() string { return e.Object.Key() + " has gone back to an earlier state" }

// Later reports whether resourceVersion a is known to be later than b.
func Later(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

// Ordered reports whether later writes have higher resourceVersions. An aggregated API with no stored form of its own need not see to that.
func (w *Writer) Ordered() bool { return w.CRD != nil || w.Resource.StorageVersionHash != "" }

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
			case w.Ordered() && Later(seen.ResourceVersion(), now.ResourceVersion()):
				return Result{}, WentBackError{seen.Object}
			case now.ResourceVersion() != seen.ResourceVersion() && seen.ResourceVersion() != "":
				task.Known = Superseded
			}
			if now.UID() != seen.UID() {
				task.erased = nil
			}
			seen = now
		}
		if task.Known != Pending && !w.NeedsRelabel(seen.Object) && task.erased == nil {
			return Result{Outcome: task.Known, ResourceVersion: seen.ResourceVersion(), Notes: task.pruned}, nil
		}
		result, err := w.rewrite(ctx, task, seen)
		// A deleted, replaced or updated object can cause a refusal. Some servers answer 403 for a deleted one.
		if err == nil {
			return result, nil
		}
		if !apierrors.IsConflict(err) && !refused(err) {
			return Result{}, err
		}
		mustRead, writeErr = true, err
	}
	return Result{}, writeErr
}

// rewrite writes an object as it was seen, and then takes back what the server has credited us with.
func (w *Writer) rewrite(ctx context.Context, task *Task, seen observed) (Result, error) {
	result, written, err := w.writeOnce(ctx, task, seen)
	if err != nil || result.Outcome != Rewritten || !slices.ContainsFunc(written.Owners(), w.isOurs) {
		return result, err
	}
	cleaned, _, err := w.writeOnce(ctx, task, written)
	if err != nil || cleaned.Outcome == Failed {
		return cleaned, err
	}
	result.ResourceVersion = cleaned.ResourceVersion
	return result, nil
}

// writeOnce saves what a write would drop, makes the write, and says what that did to the object.
func (w *Writer) writeOnce(ctx context.Context, task *Task, seen observed) (_ Result, written observed, err error) {
	op := write{object: seen.Object, through: w.endpoint(seen.Object)}
	if refusal, err := w.planRelabel(ctx, task, seen, &op); err != nil || refusal != "" {
		return failed(ReasonManagedFields, "%s", refusal), written, err
	}
	lost, err := w.findLoss(ctx, seen.Object)
	if refusal := w.refusalFor(lost); err != nil || refusal != "" {
		return failed(ReasonWouldPrune, "%s", refusal), written, err
	}
	var changes []string
	for i, dryRun := range w.dryRuns(op) {
		if i > 0 {
			w.Flow.Charge()
		}
		if op.dryRun = dryRun; dryRun == w.DryRun {
			if err := w.save(ctx, task, seen.Object, lost); err != nil {
				return Result{}, written, err
			}
		}
		if written, err = w.send(ctx, op); err != nil {
			return Result{}, written, err
		}
		if err := w.checkOwnersKept(task, op, written); err != nil {
			return Result{}, written, err
		}
		if changes, err = w.changedByAdmission(ctx, seen, written); err != nil {
			return Result{}, written, err
		}
		if len(changes) > 0 && dryRun && w.RefuseMutation {
			w.tryStatus(ctx, seen)
			return failed(ReasonWouldMutate, "admission would change %s", joinNames(changes)), written, nil
		}
	}
	result := Result{Outcome: Rewritten, Relabelled: op.relabels(), ResourceVersion: written.ResourceVersion()}
	if written.ResourceVersion() == seen.ResourceVersion() || w.DryRun {
		result.Outcome = Current
	}
	if op.relabels() && w.DryRun {
		result.Notes = append(result.Notes, note(ReasonRelabelled, "managedFields would move to %s: %s", op.through.Version, joinNames(owners(seen.Object, w.moves))))
	}
	if len(changes) > 0 {
		result.Notes = append(result.Notes, note(ReasonMutated, "changed by admission: %s", joinNames(changes)))
	}
	result.Notes = append(result.Notes, task.pruned...)
	return result, written, nil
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
