package migrator

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// maxChases is how often one visit follows an object that others keep writing.
const maxChases = 10

// job is one object's task, kept between visits.
type job struct {
	object gcmonitor.Object
	// known is the outcome if the object is in the new form already, and only needs its relabel.
	known Outcome
	// erased has the managedFields that the server dropped during our write, until they are back.
	erased []metav1.ManagedFieldsEntry
}

// visit tries once to give an object an outcome. It believes no error that
// says the object is gone or was written: it reads the object to see.
func (w *writer) visit(ctx context.Context, j *job) (result, error) {
	seen := sighting{Object: j.object}
	mustRead := seen.ResourceVersion() == "" || w.comparesWhole || j.erased != nil ||
		w.needsRelabel(seen.Object) && !w.relabelsUnread(seen.Object)
	var writeErr error
	for range maxChases {
		if mustRead {
			now, err := w.read(ctx, w.endpoint(seen.Object), seen.Object)
			switch {
			case apierror.IsGone(err, w.target.resource.GVR.Resource, seen.NamespacedName().Name):
				return result{outcome: OutcomeDeleted}, nil
			case err != nil:
				return result{}, worse(writeErr, err)
			case now.ResourceVersion() == seen.ResourceVersion() && writeErr != nil:
				return result{}, writeErr
			case now.ResourceVersion() != seen.ResourceVersion() && seen.ResourceVersion() != "":
				j.known = OutcomeSuperseded
			}
			if now.UID() != seen.UID() {
				j.erased = nil
			}
			seen = now
		}
		if j.known != "" && !w.needsRelabel(seen.Object) && j.erased == nil {
			return result{outcome: j.known}, nil
		}
		outcome, err := w.rewrite(ctx, j, seen)
		if err == nil || !mayBeOutdated(err) {
			return outcome, err
		}
		mustRead, writeErr = true, err
	}
	return result{}, writeErr
}

// rewrite writes an object as it was seen, and says what that did to it.
func (w *writer) rewrite(ctx context.Context, j *job, seen sighting) (result, error) {
	op := write{object: seen.Object, through: w.endpoint(seen.Object)}
	if err := w.planRelabel(j, seen, &op); err != nil {
		return failed(seen.Object, FailureManagedFields, "%s", err), nil
	}
	var written sighting
	var changes []string
	for i, dryRun := range w.steps(op) {
		if i > 0 {
			w.lane.Charge()
		}
		op.dryRun = dryRun
		var err error
		if written, err = w.send(ctx, op); err != nil {
			return result{}, err
		}
		if err := w.checkOwnersKept(j, op, written); err != nil {
			return result{}, err
		}
		if changes = changedFields(seen, written); len(changes) > 0 && dryRun && w.refusesMutation {
			return failed(seen.Object, FailureWouldMutate, "admission would change %s", listed(changes)), nil
		}
	}
	var findings []ObjectReport
	if op.relabels() && w.request.DryRun {
		findings = append(findings, report(seen.Object, FindingRelabelled, "managedFields would move to %s: %s", op.through.Version, listed(owners(seen.Object, w.moves))))
	}
	if len(changes) > 0 {
		findings = append(findings, report(seen.Object, FindingMutated, "changed by admission: %s", listed(changes)))
	}
	pruned, err := w.predictPruning(ctx, seen, changes)
	outcome := OutcomeRewritten
	if written.ResourceVersion() == seen.ResourceVersion() || w.request.DryRun {
		outcome = OutcomeCurrent
	}
	return result{outcome: outcome, relabelled: op.relabels(), reports: append(findings, pruned...)}, err
}

// steps returns, for each request of a write, whether it is a dry run.
func (w *writer) steps(op write) []bool {
	switch {
	case w.request.DryRun:
		return []bool{true}
	case w.refusesMutation, op.relabels() && w.target.crd.ConvertsByWebhook():
		return []bool{true, false}
	default:
		return []bool{false}
	}
}

// mayBeOutdated holds for refusals that a deleted, replaced or updated object
// can cause. Some servers answer 403 for a deleted one, unless the caller may create.
func mayBeOutdated(err error) bool {
	class := apierror.Classify(err)
	return apierrors.IsConflict(err) || class == apierror.Refused || class == apierror.Denied
}

// worse picks the error to act on when a refused write is followed by a failed read.
func worse(writeErr, readErr error) error {
	if class := apierror.Classify(readErr); class == apierror.Refused || class == apierror.Denied {
		return cmp.Or(writeErr, readErr)
	}
	return readErr
}
