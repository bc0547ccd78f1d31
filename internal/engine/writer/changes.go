package writer

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/safetext"
	"github.com/svm-controller/svm-controller/internal/verdict"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// mutation names what admission changed in a write, or would change. It never quotes a value.
type mutation struct {
	// content has the changes outside metadata.
	content, metadata []string
}

func (m mutation) names() []string { return slices.Concat(m.metadata, m.content) }

func (m mutation) findings() (findings []verdict.Finding) {
	finding := verdict.Finding{
		Verdict: verdict.Unsafe,
		Message: "admission would change " + joinNames(m.names()),
		Remedy: verdict.Remedy{
			Action:   "Exempt the object from the mutating webhook or policy",
			Override: "spec.mutation: Allow",
		},
	}
	switch {
	case len(m.content) > 0:
		finding.Kind = KindMutated
	case len(m.metadata) > 0:
		finding.Kind = KindMetadataMutated
	default:
		return nil
	}
	return []verdict.Finding{finding}
}

// changedByAdmission leaves out what the request asked for, and what the API server does by itself.
func (w *Writer) changedByAdmission(ctx context.Context, op write, before, after observed) (changes mutation, err error) {
	switch {
	case before.content != nil:
		changes, err = w.changedFields(before, after)
		if err != nil {
			return mutation{}, err
		}
	case before.SameMetadata(after.Object):
	case !onlyGenerationMoved(before, after):
		changes.metadata = []string{"its generation, labels, annotations, finalizers or owner references"}
	case w.mayDefault():
		w.warnOfDefaults()
	default:
		changes.content = []string{"a field outside metadata, as its new generation shows"}
	}
	for _, owner := range before.Owners() {
		kept := slices.ContainsFunc(after.Owners(), func(other gcmonitor.Owner) bool { return other.Manager == owner.Manager })
		sent := slices.ContainsFunc(op.managedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == owner.Manager })
		droppedByUs := op.managedFields != nil && !sent
		switch {
		case kept, w.isOurs(owner), droppedByUs:
		case w.CRD == nil && !w.Serves(ctx, owner.APIVersion):
			w.Warn(fmt.Sprintf("on any write, the API server drops the managedFields entries of %s, which name %s: it no longer has that version",
				owner.Manager, owner.APIVersion))
		default:
			changes.metadata = append(changes.metadata, "the managedFields entry of "+owner.Manager)
		}
	}
	return changes, nil
}

func (w *Writer) changedFields(before, after observed) (mutation, error) {
	earlier, defaulted, err := w.asServerWould(before.content)
	if err != nil {
		return mutation{}, err
	}
	later, _, err := w.asServerWould(after.content)
	if err != nil {
		return mutation{}, err
	}
	if defaulted {
		w.warnOfDefaults()
	}
	var changes mutation
	removed, altered := crdmodel.ChangedPaths(earlier, later)
	for _, path := range slices.Sorted(slices.Values(append(removed, altered...))) {
		switch {
		case defaulted && path == "metadata.generation":
		case strings.HasPrefix(path, "metadata."):
			changes.metadata = append(changes.metadata, path)
		default:
			changes.content = append(changes.content, path)
		}
	}
	return changes, nil
}

// asServerWould does to an object what the API server does by itself in a write, so that any difference left is admission's.
func (w *Writer) asServerWould(content json.RawMessage) (_ json.RawMessage, defaulted bool, err error) {
	if w.mayDefault() {
		content, defaulted, err = w.CRD.Schemas.Defaulted(content, w.Resource.GVR.Version)
		if err != nil {
			return nil, false, err
		}
	}
	if w.CRD != nil && !w.CRD.Storage().Served { // The reply has been through the storage version's schema too.
		content, err = w.CRD.Schemas.Stored(content, w.CRD.Storage().Name)
	}
	return content, defaulted, err
}

func onlyGenerationMoved(before, after observed) bool {
	earlier := *after.meta
	earlier.Generation--
	return before.SameMetadata(gcmonitor.NewObject(&earlier))
}

// unforeseen deals with a real write that admission changed outside metadata, although nothing had shown that it would.
// The original is saved if it was read. Unless such changes are allowed and saved, no more objects are written.
func (w *Writer) unforeseen(ctx context.Context, task *Task, object *views, changes mutation) {
	message := fmt.Sprintf("admission changed %s, which no dry run had shown", joinNames(changes.content))
	if object.seen.content == nil {
		w.halt(object.seen.Key(), note(ReasonMutated, "%s. There is no copy. "+
			"Migrate again with spec.mutation: Refuse, which dry-runs every object", message))
		return
	}
	if err := w.save(ctx, task, object.seen.ResourceVersion(), object.asWritten()); err != nil {
		w.halt(object.seen.Key(), note(ReasonMutated, "%s, and the original could not be saved: %s", message, safetext.Line(err.Error())))
		return
	}
	if !w.allows(KindMutated) {
		w.halt(object.seen.Key(), note(ReasonMutated, "%s; the original is saved in %s. "+
			"Exempt the objects from the webhook that treats dry runs differently, or set spec.mutation: Allow",
			message, task.savedIn))
	}
}

func (w *Writer) warnOfDefaults() {
	w.Warn(fmt.Sprintf("objects that lack a field with a default in %s get that default, which nobody owns, and a new generation",
		w.Resource.GVR.Version))
}

// joinNames joins the first few names.
func joinNames(names []string) string { return safetext.List(names, len(names), 8) }

// mayDefault reports whether a CRD's schema can add values to an object that is written.
func (w *Writer) mayDefault() bool {
	return w.CRD != nil && w.CRD.Schemas.MayDefault(w.Resource.GVR.Version)
}
