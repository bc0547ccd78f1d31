package writer

import (
	"context"
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/admission"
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

// changedByAdmission names what a write changed, or would change, but for what the API server does by itself. It never quotes a value.
func (w *Writer) changedByAdmission(ctx context.Context, before, after observed) (changes []string, err error) {
	if before.content != nil {
		if changes, err = w.changedFields(before, after); err != nil {
			return nil, err
		}
	} else if !before.SameMetadata(after.Object) && !w.onlyDefaulted(before, after) {
		changes = []string{"its generation, labels, annotations, finalizers or owner references"}
	}
	for _, owner := range before.Owners() {
		switch {
		case w.isOurs(owner), slices.ContainsFunc(after.Owners(), func(kept gcmonitor.Owner) bool { return kept.Manager == owner.Manager }):
		case w.CRD == nil && !w.Serves(ctx, owner.APIVersion):
			w.Warn(fmt.Sprintf("on any write, the API server drops the managedFields entries of %s, which name %s: it no longer has that version", owner.Manager, owner.APIVersion))
		default:
			changes = append(changes, "the managedFields entry of "+owner.Manager)
		}
	}
	return changes, nil
}

func (w *Writer) changedFields(before, after observed) (_ []string, err error) {
	var defaulted bool
	if version := w.Resource.GVR.Version; w.Schemas.MayDefault(version) {
		if before.content, defaulted, err = w.Schemas.Defaulted(before.content, version); err != nil {
			return nil, err
		}
		if after.content, _, err = w.Schemas.Defaulted(after.content, version); err != nil {
			return nil, err
		}
	}
	removed, altered := admission.Diff(before.content, after.content)
	if defaulted {
		w.warnOfDefaults()
		altered = slices.DeleteFunc(altered, func(path string) bool { return path == "metadata.generation" })
	}
	return slices.Sorted(slices.Values(append(removed, altered...))), nil
}

// onlyDefaulted reports whether all that moved is the generation, where the schema's defaults explain that.
func (w *Writer) onlyDefaulted(before, after observed) bool {
	earlier := *after.meta
	earlier.Generation--
	if !w.Schemas.MayDefault(w.Resource.GVR.Version) || !before.SameMetadata(gcmonitor.NewObject(&earlier)) {
		return false
	}
	w.warnOfDefaults()
	return true
}

func (w *Writer) warnOfDefaults() {
	w.Warn(fmt.Sprintf("objects that lack a field with a default in %s get that default, which nobody owns, and a new generation", w.Resource.GVR.Version))
}

// joinNames joins the first few names.
func joinNames(names []string) string { return safetext.List(names, len(names), 8) }
