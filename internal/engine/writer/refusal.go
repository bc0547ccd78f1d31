package writer

import (
	"context"
	"errors"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// failure explains an error that retrying did not cure.
func (w *Writer) failure(ctx context.Context, object gcmonitor.Object, err error) Result {
	if busy, ok := errors.AsType[busyError](err); ok {
		return busy.failure()
	}
	namespace := object.NamespacedName().Namespace
	class := apierror.Classify(err)
	switch {
	case errors.As(err, new(backupError)):
		return failed(ReasonBackupFailed, "it was not written, since it would lose a value and could not be saved first: %s",
			apierror.Message(err))
	case apierror.IsGone(err, "namespaces", namespace):
		return failed(ReasonNamespaceGone, "the object is still stored, but its namespace is gone. "+
			"Recreating namespace %s allows the rewrite; deleting it again deletes the object", namespace)
	case errors.Is(err, errOwnersErased):
		return failed(ReasonManagedFields, "%s. Repair the webhook, then migrate again", apierror.Message(err))
	case errors.Is(err, errOwnersMisfit):
		return failed(ReasonManagedFields, "%s. Correct the object, "+
			"or set spec.managedFields: Relabel if its managedFields name a version that lacks one of its fields", apierror.Message(err))
	case errors.Is(err, errOutgrown), apierror.IsTooLarge(err):
		return tooLarge(err)
	case class == apierror.Unreadable:
		return failed(ReasonUnreadable, "the API server cannot read the stored object: %s", apierror.Message(err))
	case class == apierror.Refused:
		// A validation rule's message can quote any value of the object, so the object is read to redact them.
		whole, _ := w.readWhole(ctx, w.Resource.GVR.Version, object) // Without it, the server's own quoting is still removed.
		w.tryStatus(ctx, whole)
		return failed(apierror.Reason(err), "%s", apierror.MessageAbout(err, whole.content))
	default:
		return failed(apierror.Reason(err), "%s", apierror.Message(err))
	}
}

// tryStatus advises the status subresource only once a dry run has shown that it gets a refused object through unchanged.
func (w *Writer) tryStatus(ctx context.Context, seen observed) {
	statusIsAnOption := w.Resource.HasStatus && w.Subresource == ""
	if !statusIsAnOption || seen.content == nil || w.NeedsRelabel(seen.Object) {
		return
	}
	if triedBefore := w.triedStatus.Swap(true); triedBefore {
		return
	}
	op := write{object: seen.Object, through: w.Resource.GVR, subresource: "status"}
	written, err := w.ask(ctx, op)
	if err != nil {
		return
	}
	if changes, err := w.changedByAdmission(ctx, op, seen, written); err == nil && len(changes.names()) == 0 {
		w.Warn("in a dry run, " + seen.Key() + " got through unchanged with spec.subresource: status")
	}
}
