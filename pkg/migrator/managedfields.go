package migrator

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
var errOwnersErased = apierrors.NewInternalError(errors.New("the API server drops managedFields while the conversion webhook is down"))

func (w *writer) standing(apiVersion string) crd.Standing {
	if w.target.crd == nil {
		return crd.Lasting
	}
	return w.target.crd.Standing(apiVersion, len(w.request.Namespaces) == 0)
}

// moves reports whether managedFields entries that name a version are relabelled.
func (w *writer) moves(apiVersion string) bool {
	if w.target.crd == nil || apiVersion == w.target.resource.GVR.GroupVersion().String() {
		return false
	}
	switch standing := w.standing(apiVersion); w.request.ManagedFields {
	case ManagedFieldsRelabel:
		return true
	case ManagedFieldsAuto:
		// Behind a webhook, field paths may differ between versions, so a relabel may not be exact.
		return standing == crd.Gone || standing == crd.Retiring && !w.target.crd.ConvertsByWebhook()
	default:
		return false
	}
}

func (w *writer) needsRelabel(object gcmonitor.Object) bool {
	return w.target.crd != nil && slices.ContainsFunc(object.Owners(), func(o gcmonitor.Owner) bool { return w.moves(o.APIVersion) })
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

// relabelsUnread reports whether entries can be moved by their index, which spares reading
// the object: none can collide, and no webhook can fail and take them with it.
func (w *writer) relabelsUnread(object gcmonitor.Object) bool {
	managers := map[string]bool{}
	for _, owner := range object.Owners() {
		managers[owner.Manager] = true
	}
	return len(managers) == len(object.Owners()) && !w.target.crd.ConvertsByWebhook()
}

// planRelabel adds to a write the managedFields that it needs, or refuses a write that would erase them.
func (w *writer) planRelabel(j *job, seen sighting, op *write) (err error) {
	switch {
	case j.erased != nil:
		op.managedFields = j.erased
	case !w.needsRelabel(seen.Object):
		if gone := owners(seen.Object, func(v string) bool { return w.standing(v) == crd.Gone }); len(gone) > 0 {
			err = fmt.Errorf("a write would erase managedFields, which name a version that the CRD no longer has: %s. Set managedFields to Auto", listed(gone))
		}
	case w.relabelsUnread(seen.Object):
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
// shows that; if the webhook went down in between, the next visit puts them back.
func (w *writer) checkOwnersKept(j *job, op write, written sighting) error {
	if op.managedFields == nil || len(written.managedFields) > 0 {
		return nil
	}
	if !op.dryRun {
		j.erased = op.managedFields
	}
	return errOwnersErased
}

// warnOfRetiringOwners names the managers whose entries stay on a version that a release may drop.
func (w *writer) warnOfRetiringOwners(objects []gcmonitor.Object) {
	if w.target.crd == nil {
		return
	}
	names := map[string]bool{}
	for _, object := range objects {
		for _, name := range owners(object, func(v string) bool { return w.standing(v) == crd.Retiring && !w.moves(v) }) {
			names[name] = true
		}
	}
	if len(names) > 0 {
		w.status.warn(fmt.Sprintf("managedFields still name an old version: %s. Once the CRD drops it, server-side apply fails on those objects. "+
			"Have these managers write the new version, or migrate with managedFields set to Relabel", listed(slices.Sorted(maps.Keys(names)))))
	}
}
