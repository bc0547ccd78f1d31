package writer

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/crd"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// errOwnersErased is retried like any other outage of a webhook.
var errOwnersErased = apierrors.NewInternalError(errors.New("the API server does not store new managedFields while the conversion webhook is down"))

func (w *Writer) standing(apiVersion string) crd.Standing {
	return w.CRD.Standing(apiVersion, w.Trimming)
}

// moves reports whether managedFields entries that name a version are relabelled.
func (w *Writer) moves(apiVersion string) bool {
	if apiVersion == w.Resource.GVR.GroupVersion().String() {
		return false
	}
	standing := w.standing(apiVersion)
	// Behind a webhook, field paths may differ between versions, so a relabel may not be exact.
	return w.RelabelAll || w.RelabelOld && (standing == crd.Gone || standing == crd.Retiring && !w.CRD.ConvertsByWebhook())
}

// NeedsRelabel reports whether an object must be written for its managedFields, whatever its stored form.
func (w *Writer) NeedsRelabel(object gcmonitor.Object) bool {
	return w.CRD != nil && slices.ContainsFunc(object.Owners(), func(o gcmonitor.Owner) bool { return w.moves(o.APIVersion) })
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

// relabelsByIndex reports whether entries can be moved by their index, which spares reading
// the object: none can collide, and no webhook can fail and take them with it.
func (w *Writer) relabelsByIndex(object gcmonitor.Object) bool {
	managers := map[string]bool{}
	for _, owner := range object.Owners() {
		managers[owner.Manager] = true
	}
	return len(managers) == len(object.Owners()) && !w.CRD.ConvertsByWebhook()
}

// planRelabel adds to a write the managedFields that it needs, or refuses a write that would erase them.
func (w *Writer) planRelabel(task *Task, seen observed, op *write) (err error) {
	switch {
	case w.CRD == nil:
	case task.erased != nil:
		op.managedFields = task.erased
	case !w.NeedsRelabel(seen.Object):
		if gone := owners(seen.Object, func(v string) bool { return w.standing(v) == crd.Gone }); len(gone) > 0 {
			err = fmt.Errorf("a write would erase managedFields, which name a version that the CRD no longer has: %s. Set managedFields to Auto", joinNames(gone))
		}
	case w.relabelsByIndex(seen.Object):
		for i, owner := range seen.Owners() {
			if w.moves(owner.APIVersion) {
				op.moved = append(op.moved, i)
			}
		}
	default:
		op.managedFields, err = crd.Relabel(seen.managedFields, op.through.GroupVersion().String(), w.moves)
	}
	return err
}

// checkOwnersKept notices a merge patch that erased managedFields, as older
// servers do when they cannot convert. The dry run before it nearly always
// shows that; if the webhook went down in between, the next attempt puts them back.
func (w *Writer) checkOwnersKept(task *Task, op write, written observed) error {
	erased := len(written.managedFields) == 0
	// Newer servers put the old entries back in place of erasing them.
	if op.managedFields == nil || !erased && !w.NeedsRelabel(written.Object) {
		return nil
	}
	if erased && !op.dryRun {
		task.erased = op.managedFields
	}
	return errOwnersErased
}

// WarnOfOldVersions names the managers that stay on a version that a release may drop, and the versions that a dry run cannot see.
func (w *Writer) WarnOfOldVersions(objects []gcmonitor.Object) {
	if w.CRD == nil {
		return
	}
	names := map[string]bool{}
	for _, object := range objects {
		for _, name := range owners(object, func(v string) bool { return w.standing(v) == crd.Retiring && !w.moves(v) }) {
			names[name] = true
		}
	}
	if len(names) > 0 {
		w.Warn(fmt.Sprintf("managedFields still name an old version: %s. Once the CRD drops it, server-side apply fails on those objects. "+
			"Have these managers write the new version, or migrate with managedFields set to Relabel", joinNames(slices.Sorted(maps.Keys(names)))))
	}
	for _, name := range w.CRD.OldStoredVersions() {
		if version, _ := w.CRD.Version(name); w.DryRun && !version.Served {
			w.Warn(fmt.Sprintf("stored version %s is not served, so the fields that conversion from it prunes cannot be seen", name))
		}
	}
}
