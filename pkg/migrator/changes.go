package migrator

import (
	"context"
	"fmt"
	"slices"

	"github.com/svm-controller/svm-controller/internal/admission"
	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// changedFields names what a write changed, or would change. It never quotes a value.
func changedFields(before, after sighting) []string {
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
func (w *writer) predictPruning(ctx context.Context, seen sighting, byAdmission []string) ([]ObjectReport, error) {
	if !w.request.DryRun || w.target.crd == nil {
		return nil, nil
	}
	var pruned []string
	for _, name := range w.target.crd.OldStoredVersions() {
		if version, _ := w.target.crd.Version(name); !version.Served {
			continue
		}
		through := w.target.resource.GVR.GroupResource().WithVersion(name)
		old, err := w.read(ctx, through, seen.Object)
		converted := seen
		if err == nil && w.target.crd.ConvertsByWebhook() {
			// A webhook may move a field. Only what does not come back from the storage version is lost.
			w.lane.Charge()
			if converted, err = w.send(ctx, write{object: old.Object, through: through, dryRun: true}); apierror.Classify(err) == apierror.Refused {
				w.status.warn(fmt.Sprintf("pruning could not be predicted for objects that %s refuses", name))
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
	return []ObjectReport{report(seen.Object, FindingPruned, "conversion to %s drops %s", w.target.crd.Storage().Name, listed(slices.Compact(pruned)))}, nil
}

// listed joins the first few names.
func listed(names []string) string { return safetext.List(names, len(names), 8) }
