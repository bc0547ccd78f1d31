package writer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// errOwnersErased is retried like any other outage of a webhook.
var errOwnersErased = apierrors.NewInternalError(
	errors.New("the API server does not store new managedFields while the conversion webhook is down"))

// errOwnersMisfit is the same without a webhook, where waiting cannot help.
var errOwnersMisfit = apierrors.NewBadRequest("the API server would not keep its managedFields through a relabel, " +
	"since the object does not fit the schema of every version that they name")

func (w *Writer) standing(apiVersion string) crdmodel.Standing {
	return w.CRD.Standing(apiVersion, w.Trimming)
}

// moves reports whether managedFields entries that name a version are to be relabelled.
func (w *Writer) moves(apiVersion string) bool {
	if apiVersion == w.Resource.GVR.GroupVersion().String() {
		return false
	}
	return w.RelabelAll || w.RelabelOld && w.CRD.MovesByDefault(apiVersion, w.Trimming)
}

// NeedsRelabel reports whether an object must be written for its managedFields, whatever its stored form.
func (w *Writer) NeedsRelabel(object gcmonitor.Object) bool {
	return w.CRD != nil && slices.ContainsFunc(object.Owners(), func(owner gcmonitor.Owner) bool {
		return w.isOurs(owner) || w.moves(owner.APIVersion)
	})
}

// isOurs reports whether an entry was left by a relabel, which the server credits with the defaults that it adds.
// Migration objects are another matter: the controller really writes those.
func (w *Writer) isOurs(owner gcmonitor.Owner) bool {
	return owner.Manager == FieldManager && w.CRD != nil && w.Resource.GVR.Resource != "storageversionmigrations"
}

// owners names the managers whose version matches.
func owners(object gcmonitor.Object, matches func(apiVersion string) bool) []string {
	var names []string
	for _, owner := range object.Owners() {
		if matches(owner.APIVersion) {
			names = append(names, fmt.Sprintf("%s (%s)", owner.Manager, owner.APIVersion))
		}
	}
	return names
}

// noManagedFields clears them. The server takes an empty list for no change.
func noManagedFields() []metav1.ManagedFieldsEntry { return []metav1.ManagedFieldsEntry{{}} }

// relabelsByIndex reports whether entries can be moved by their index, which spares reading
// the object: none can collide, all keep their paths, and the object does not grow.
func (w *Writer) relabelsByIndex(object gcmonitor.Object) bool {
	managers := map[string]bool{}
	for _, owner := range object.Owners() {
		if managers[owner.Manager] || owner.Manager == FieldManager || w.mayLack(path.Base(owner.APIVersion)) {
			return false
		}
		managers[owner.Manager] = true
	}
	return !w.mayGrow(object)
}

// mayLack reports whether a version can have paths that the one written through lacks.
// It goes by lossyVersions, since comparing schemas is too slow to do for each object.
func (w *Writer) mayLack(version string) bool {
	if slices.Contains(w.lossyVersions(), version) {
		return true
	}
	return !w.CRD.Has(version) && !w.CRD.Schemas.Same(version, w.Resource.GVR.Version)
}

// relabelMayFail reports whether the server may be unable to convert the object for its entries. Older servers then erase them all.
func (w *Writer) relabelMayFail(op write) bool {
	if !op.relabels() {
		return false
	}
	return w.CRD.ConvertsByWebhook() || slices.ContainsFunc(op.object.Owners(), func(owner gcmonitor.Owner) bool {
		return !w.CRD.Schemas.Same(path.Base(owner.APIVersion), op.through.Version)
	})
}

// relabelFailed reports whether the reply to a relabel lacks the entries that were sent.
// Older servers erase them, and newer ones put the old entries back.
func (w *Writer) relabelFailed(op write, written observed) (failed, erased bool) {
	sent := func(apiVersion string) bool {
		return slices.ContainsFunc(op.managedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.APIVersion == apiVersion })
	}
	if !op.relabels() || sent("") {
		return false, false
	}
	if len(written.Owners()) == 0 {
		return true, true
	}
	return slices.ContainsFunc(written.Owners(), func(owner gcmonitor.Owner) bool {
		return !w.isOurs(owner) && w.moves(owner.APIVersion) && !sent(owner.APIVersion)
	}), false
}

// checkOwnersKept judges the reply to a relabel. The dry run nearly always shows a failure.
// If the webhook went down in between, the next attempt puts the entries back.
func (w *Writer) checkOwnersKept(ctx context.Context, task *Task, op write, seen, written observed) error {
	failed, erased := w.relabelFailed(op, written)
	if !failed {
		return nil
	}
	lost := erased && !op.dryRun
	if lost && task.erased == nil && isLargeRelabel(op, seen) && w.putOwnersBack(ctx, seen, written) {
		return errOutgrown
	}
	if w.CRD.ConvertsByWebhook() {
		if lost {
			task.erased = op.managedFields
		}
		return errOwnersErased
	}
	if lost {
		w.halt(seen.Key(), note(ReasonManagedFields, "the API server dropped its managedFields in the relabel, "+
			"as it does when an object exceeds etcd's size limit or does not fit its schema. "+
			"Have its managers apply it again, and look for others like it with a dry run"))
		return w.Halted()
	}
	return errOwnersMisfit
}

// WarnOfOldVersions names the managers that the policy Keep leaves on a version that a release may drop.
func (w *Writer) WarnOfOldVersions(objects []gcmonitor.Object) {
	if w.CRD == nil {
		return
	}
	names := map[string]bool{}
	for _, object := range objects {
		for _, name := range owners(object, func(v string) bool { return w.standing(v) == crdmodel.Retiring && !w.moves(v) }) {
			names[name] = true
		}
	}
	if len(names) > 0 {
		w.Warn(fmt.Sprintf("managedFields still name an old version: %s. "+
			"Once the CRD drops it, server-side apply fails on those objects. "+
			"Have these managers write the new version, or migrate with spec.managedFields: Relabel",
			joinNames(slices.Sorted(maps.Keys(names)))))
	}
}
