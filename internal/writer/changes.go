package writer

import (
	"context"
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/admission"
	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// SetComparison decides whether whole objects are read, given whether listed admission may change them.
// A prediction always reads them, since admission that is loaded from files is in no list.
func (w *Writer) SetComparison(mutable bool) {
	predicts := w.DryRun || w.RefuseMutation
	w.compareWhole = mutable || predicts
	// A Secret's data is read only where a prediction was asked for.
	if w.compareWhole && !predicts && w.Resource.String() == "secrets" {
		w.compareWhole = false
		w.Warn("mutating admission may apply to Secrets. Their data is not read, so only changes to metadata are counted. " +
			"A dry run, or mutation set to Refuse, compares the data too")
	}
}

// changedFields names what a write changed, or would change. It never quotes a value.
func changedFields(before, after observed) []string {
	var changes []string
	if before.content != nil {
		removed, altered := admission.Diff(before.content, after.content)
		changes = slices.Sorted(slices.Values(append(removed, altered...)))
	} else if !before.SameMetadata(after.Object) {
		changes = []string{"its generation, labels, annotations, finalizers or owner references"}
	}
	for _, owner := range before.Owners() {
		if !slices.ContainsFunc(after.Owners(), func(kept gcmonitor.Owner) bool { return kept.Manager == owner.Manager }) {
			changes = append(changes, "the managedFields entry of "+owner.Manager)
		}
	}
	return changes
}

// predictPruning names, in a dry run, the fields that an old stored version has and the storage version drops.
func (w *Writer) predictPruning(ctx context.Context, seen observed, byAdmission []string) ([]Note, error) {
	if !w.DryRun || w.CRD == nil {
		return nil, nil
	}
	var pruned []string
	for _, name := range w.CRD.OldStoredVersions() {
		if version, _ := w.CRD.Version(name); !version.Served {
			continue
		}
		through := w.Resource.GVR.GroupResource().WithVersion(name)
		old, err := w.read(ctx, through, seen.Object)
		converted := seen
		if err == nil && w.CRD.ConvertsByWebhook() {
			// A webhook may move a field. Only what does not come back from the storage version is lost.
			w.Flow.Charge()
			if converted, err = w.send(ctx, write{object: old.Object, through: through, dryRun: true}); apierror.Classify(err) == apierror.Refused {
				w.Warn(fmt.Sprintf("pruning could not be predicted for objects that %s refuses", name))
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		removed, _ := admission.Diff(old.content, converted.content)
		pruned = append(pruned, slices.DeleteFunc(removed, func(path string) bool { return slices.Contains(byAdmission, path) })...)
	}
	if len(pruned) == 0 {
		return nil, nil
	}
	slices.Sort(pruned)
	return []Note{note(ReasonPruned, "conversion to %s drops %s", w.CRD.Storage().Name, joinNames(slices.Compact(pruned)))}, nil
}

// joinNames joins the first few names.
func joinNames(names []string) string { return safetext.List(names, len(names), 8) }
