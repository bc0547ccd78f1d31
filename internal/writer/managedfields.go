package writer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	return w.CRD != nil && slices.ContainsFunc(object.Owners(), func(o gcmonitor.Owner) bool { return w.isOurs(o) || w.moves(o.APIVersion) })
}

func (w *Writer) needsMove(object gcmonitor.Object) bool {
	return slices.ContainsFunc(object.Owners(), func(o gcmonitor.Owner) bool { return !w.isOurs(o) && w.moves(o.APIVersion) })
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

// relabelsByIndex reports whether entries can be moved by their index, which spares reading
// the object: none can collide, and no webhook can fail and take them with it.
func (w *Writer) relabelsByIndex(object gcmonitor.Object) bool {
	managers := map[string]bool{}
	for _, owner := range object.Owners() {
		managers[owner.Manager] = true
	}
	return len(managers) == len(object.Owners()) && !managers[FieldManager] && !w.CRD.ConvertsByWebhook()
}

// planRelabel adds to a write the managedFields that it needs. A refusal says why the write would cost an owner.
func (w *Writer) planRelabel(ctx context.Context, task *Task, seen observed, op *write) (refusal string, err error) {
	if w.CRD == nil {
		return "", nil
	}
	gone := owners(seen.Object, func(v string) bool { return w.standing(v) == crd.Gone && !w.moves(v) })
	switch {
	case task.erased != nil:
		op.managedFields = task.erased
	case len(gone) > 0:
		return fmt.Sprintf("a write would erase managedFields, which name a version that the CRD no longer has: %s. Set managedFields to Auto", joinNames(gone)), nil
	case !w.NeedsRelabel(seen.Object):
	case w.relabelsByIndex(seen.Object):
		for i, owner := range seen.Owners() {
			if w.moves(owner.APIVersion) {
				op.moved = append(op.moved, i)
			}
		}
	default:
		entries := slices.DeleteFunc(slices.Clone(seen.meta.ManagedFields), func(e metav1.ManagedFieldsEntry) bool { return w.isOurs(gcmonitor.Owner{Manager: e.Manager}) })
		if refusal, err := w.convertOwnership(ctx, seen.Object, entries); refusal != "" || err != nil {
			return refusal, err
		}
		if op.managedFields, err = crd.Relabel(entries, op.through.GroupVersion().String(), w.moves); err != nil {
			return err.Error(), nil
		}
		if len(op.managedFields) == 0 {
			op.managedFields = []metav1.ManagedFieldsEntry{{}} // The server takes an empty list for no change.
		}
	}
	return "", nil
}

// convertOwnership gives the entries that move the paths that their fields have behind a conversion webhook.
func (w *Writer) convertOwnership(ctx context.Context, object gcmonitor.Object, entries []metav1.ManagedFieldsEntry) (refusal string, err error) {
	through, contents := w.Resource.GVR.Version, map[string]json.RawMessage{}
	for i, entry := range entries {
		version := path.Base(entry.APIVersion)
		if !w.CRD.ConvertsByWebhook() || !w.moves(entry.APIVersion) || w.CRD.Has(version) && w.Schemas.Same(version, through) {
			continue
		}
		for _, name := range []string{version, through} {
			if contents[name] == nil && w.CRD.Serves(name) {
				whole, err := w.readWhole(ctx, name, object)
				if contents[name] = whole.content; err != nil {
					return "", err
				}
			}
		}
		var lost []string
		switch entries[i].FieldsV1, lost, err = crd.ConvertOwnership(entry.FieldsV1, contents[version], contents[through]); {
		case err != nil:
			return fmt.Sprintf("the managedFields entry of %q cannot be read: %v", entry.Manager, err), nil
		case len(lost) > 0 && w.CRD.Has(version):
			return fmt.Sprintf("%s owns %s in %s, which cannot be followed to %s, so a relabel would leave those fields without their owner. "+
				"Have that manager apply %[4]s itself, and migrate with managedFields set to Auto", entry.Manager, joinNames(lost), version, through), nil
		case len(lost) > 0: // Left as it is, the entry would fail every apply, and the next write would erase all the others.
			w.Warn(fmt.Sprintf("%s owned fields of %s, which is gone, that objects do not have in %s. If conversion moved them, they have no owner until it applies again", entry.Manager, version, through))
		}
	}
	return "", nil
}

// checkOwnersKept notices a merge patch that erased managedFields, as older
// servers do when they cannot convert. The dry run before it nearly always
// shows that; if the webhook went down in between, the next attempt puts them back.
func (w *Writer) checkOwnersKept(task *Task, op write, written observed) error {
	erased := len(written.Owners()) == 0 && len(op.managedFields) > 0 && op.managedFields[0].APIVersion != ""
	// Newer servers put the old entries back in place of erasing them.
	if op.managedFields == nil || !erased && !w.needsMove(written.Object) {
		return nil
	}
	if erased && !op.dryRun {
		task.erased = op.managedFields
	}
	return errOwnersErased
}

// WarnOfOldVersions names the managers that stay on a version that a release may drop.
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
}
