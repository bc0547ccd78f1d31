package writer

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// use says that a manager's manifest needs its old version, so that the object's entries must stay on that.
//
// The server converts what is applied to the version of every entry, without pruning, and fails if it does not
// fit there. So one entry in the new version, whichever paths it owns, breaks an apply with a field that it lacks.
type use struct {
	version, why string
	// doubtful means that the object shows no such field, but would not if it had been stored again since the apply.
	doubtful bool
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

// useOf judges one entry. lacking has the paths that it owns, and that the version written through has no place for.
func (w *Writer) useOf(ctx context.Context, task *Task, object *views, entry metav1.ManagedFieldsEntry, lacking []string) (use, error) {
	version, through := path.Base(entry.APIVersion), w.Resource.GVR.Version
	if w.RelabelAll || entry.Operation != metav1.ManagedFieldsOperationApply || !w.CRD.Serves(version) {
		return use{}, nil
	}
	applies := func(paths []string) use {
		why := fmt.Sprintf("%s applies %s through %s, and %s has no place for that", entry.Manager, joinNames(paths), version, through)
		return use{version: version, why: why}
	}
	if len(lacking) > 0 {
		return applies(lacking), nil
	}

	// An atomic list or struct is owned as a whole, so only the object shows what was applied in it.
	atomic, err := w.CRD.Schemas.NarrowedAtomics(version, through, crdmodel.Owned(entry))
	if err != nil || len(atomic) == 0 {
		return use{}, err
	}
	old, err := object.in(ctx, version)
	if err != nil {
		return use{}, err
	}
	dropped, err := w.CRD.Schemas.Dropped(old, through, through)
	if err != nil {
		return use{}, err
	}
	dropped = slices.DeleteFunc(dropped, func(path string) bool {
		withoutIndexes := listIndex.ReplaceAllString(path, "")
		return !slices.ContainsFunc(atomic, func(owned string) bool { return crdmodel.Overlap(withoutIndexes, owned) })
	})
	switch {
	case len(dropped) > 0:
		return applies(dropped), nil
	case task.wasStale || w.DryRun || w.CRD.ConvertsByWebhook():
		return use{}, nil
	}
	why := fmt.Sprintf("%s applies %s through %s, perhaps with fields that %s has no place for",
		entry.Manager, joinNames(atomic), version, through)
	return use{version: version, why: why, doubtful: true}, nil
}

// breaksApplies reports whether a relabel would make an apply fail that works today.
func (w *Writer) breaksApplies(ctx context.Context, object *views, version string, relabelled []metav1.ManagedFieldsEntry) (bool, error) {
	failsAlready := func(apiVersion string) bool {
		return apiVersion == w.Resource.GVR.GroupVersion().String() || w.standing(apiVersion) == crdmodel.Gone
	}
	if len(owners(object.seen.Object, failsAlready)) > 0 {
		return false, nil
	}
	if !w.CRD.ConvertsByWebhook() {
		return true, nil
	}
	// Most webhooks drop or move such a field themselves. That can be tried while the object still has it.
	old, err := object.in(ctx, version)
	if err != nil {
		return false, err
	}
	misfits, err := w.CRD.Schemas.Pruned(old.JSON, w.Resource.GVR.Version)
	if err != nil || len(misfits) == 0 {
		return true, err
	}
	op := write{object: object.seen.Object, through: w.in(version), managedFields: relabelled}
	reply, err := w.ask(ctx, op)
	if err != nil && apierror.Classify(err) != apierror.Refused {
		return false, err
	}
	failed, _ := w.relabelFailed(op, reply)
	return err != nil || failed, nil
}
