package writer

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/verdict"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// relabel is what a write does about an object's managedFields. The zero value leaves them alone.
type relabel struct {
	// Either all entries are replaced, or those at some indexes move.
	entries []metav1.ManagedFieldsEntry
	moved   []int
	// obstacles say why the write would cost an owner.
	obstacles []verdict.Finding
	// inUse is set if the entries stay as they are for a manager's sake.
	inUse use
}

func (w *Writer) planRelabel(ctx context.Context, task *Task, object *views) (plan relabel, err error) {
	if w.CRD == nil {
		return relabel{}, nil
	}
	seen := object.seen
	gone := owners(seen.Object, func(v string) bool { return w.standing(v) == crdmodel.Gone && !w.moves(v) })
	switch {
	case task.erased != nil:
		plan.entries = task.erased
	case len(gone) > 0:
		plan.obstacles = ownerLost("a write would erase managedFields, which name a version that the CRD no longer has: "+joinNames(gone),
			"Set spec.managedFields: Auto")
	case !w.NeedsRelabel(seen.Object):
	case w.relabelsByIndex(seen.Object):
		for i, owner := range seen.Owners() {
			if w.moves(owner.APIVersion) {
				plan.moved = append(plan.moved, i)
			}
		}
	default:
		return w.planEntries(ctx, task, object)
	}
	return plan, nil
}

func ownerLost(message, action string) []verdict.Finding {
	return []verdict.Finding{{Verdict: verdict.Unsafe, Kind: KindOwnerLost, Message: message, Remedy: verdict.Remedy{Action: action}}}
}

// planEntries works out the whole list, for entries that may collide or whose paths may differ between the versions.
func (w *Writer) planEntries(ctx context.Context, task *Task, object *views) (plan relabel, err error) {
	through := w.Resource.GVR.Version
	var entries []metav1.ManagedFieldsEntry
	for _, entry := range object.seen.meta.ManagedFields {
		if w.isOurs(gcmonitor.Owner{Manager: entry.Manager}) {
			continue
		}
		if !w.moves(entry.APIVersion) {
			entries = append(entries, entry)
			continue
		}
		version := path.Base(entry.APIVersion)
		translated, err := w.translate(ctx, object, entry)
		if err != nil {
			return relabel{}, err
		}
		switch {
		case len(translated.Unfollowed) == 0:
		case !w.CRD.Has(version): // Left as it is, the entry would fail every apply, and the next write would erase all the others.
			w.Warn(fmt.Sprintf("%s owned fields of %s, which is gone, that objects do not have in %s. "+
				"If conversion moved them, they have no owner until it applies again", entry.Manager, version, through))
		case w.RelabelAll || w.Trimming && slices.Contains(w.CRD.OldStoredVersions(), version):
			return relabel{obstacles: w.unfollowed(entry, translated.Unfollowed)}, nil
		default: // The version was trimmed before, so this migration brings its removal no closer.
			w.Warn(fmt.Sprintf("managedFields of %s stay on %s, which is not served, so its fields cannot be followed to %s. "+
				"Serve %[2]s and migrate with spec.managedFields: Relabel before a release drops it", entry.Manager, version, through))
			entries = append(entries, entry)
			continue
		}
		if plan.inUse.why == "" || plan.inUse.doubtful {
			inUse, err := w.useOf(ctx, task, object, entry, translated.Lacking)
			if err != nil {
				return relabel{}, err
			}
			plan.inUse = cmp.Or(inUse, plan.inUse)
		}
		if len(translated.Lacking) == 0 || !crdmodel.Owned(translated.Entry).Empty() {
			entries = append(entries, translated.Entry)
		}
	}
	return w.settleEntries(ctx, object, entries, plan.inUse)
}

// settleEntries turns the translated entries into a plan, unless they change nothing or would break an apply.
func (w *Writer) settleEntries(ctx context.Context, object *views, entries []metav1.ManagedFieldsEntry, inUse use) (relabel, error) {
	sameVersion := func(a, b metav1.ManagedFieldsEntry) bool { return a.APIVersion == b.APIVersion }
	if slices.EqualFunc(entries, object.seen.meta.ManagedFields, sameVersion) {
		return relabel{}, nil
	}
	merged, err := crdmodel.MergeEntries(entries)
	if err != nil {
		return relabel{obstacles: ownerLost(err.Error(), "")}, nil
	}
	if len(merged) == 0 {
		merged = noManagedFields()
	}
	if inUse.why != "" {
		breaks, err := w.breaksApplies(ctx, object, inUse.version, merged)
		if breaks || err != nil {
			return relabel{inUse: inUse}, err
		}
	}
	return relabel{entries: merged}, nil
}

func (w *Writer) unfollowed(entry metav1.ManagedFieldsEntry, paths []string) []verdict.Finding {
	version, through := path.Base(entry.APIVersion), w.Resource.GVR.Version
	action := fmt.Sprintf("Have that manager apply %s itself", through)
	if !w.CRD.Serves(version) {
		action = fmt.Sprintf("Serve %s, which shows where the conversion webhook moves its fields", version)
	}
	action += fmt.Sprintf(". Or set spec.managedFields: Keep, "+
		"and migrate again once the CRD has dropped %s: applies fail in between", version)
	message := fmt.Sprintf("%s owns %s in %s, which cannot be followed to %s, so a relabel would leave those fields without their owner",
		entry.Manager, joinNames(paths), version, through)
	return ownerLost(message, action)
}

// translate moves one of an object's entries to the version written through.
func (w *Writer) translate(ctx context.Context, object *views, entry metav1.ManagedFieldsEntry) (crdmodel.Translation, error) {
	translator := crdmodel.Translator{
		CRD:     w.CRD,
		Schemas: w.CRD.Schemas,
		Version: w.Resource.GVR.Version,
		Converted: func() ([]byte, error) {
			converted, err := object.in(ctx, w.Resource.GVR.Version)
			return converted.JSON, err
		},
		// The round trip has only what conversion keeps, so a dropped field cannot be taken for a moved one that has the same value.
		Original: func(version string) ([]byte, error) {
			old, err := object.roundTrip(ctx, version)
			if err == nil && old.JSON == nil {
				old, err = object.in(ctx, version)
			}
			return old.JSON, err
		},
	}
	return translator.Translate(entry)
}
