package writer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/internal/admission"
	"github.com/svm-controller/svm-controller/internal/apierror"
	"github.com/svm-controller/svm-controller/internal/backup"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// Pruning says what a Writer does about the fields that a write of a custom resource would drop.
type Pruning struct {
	// Refuse fails such an object. Otherwise Save keeps it first, and says where.
	Refuse bool
	Save   func(context.Context, backup.Original) (location string, err error)
	// Stored returns an object's JSON from etcd, or nil if that cannot be had.
	Stored func(context.Context, gcmonitor.Object) json.RawMessage

	// Unseen is set once an object may have lost more than could be seen.
	Unseen atomic.Bool

	compare sync.Once
	// lossy has the versions that can hold a field which a write drops.
	lossy []string
}

// loss is what a write would drop from an object, and the originals that still have it.
type loss struct {
	paths     []string
	originals []backup.Original
	// refusal says why the object must not be written, whatever the policy.
	refusal string
}

// backupError is a failure to save an original, which keeps the object from being written.
type backupError struct{ error }

func (e backupError) Unwrap() error { return e.error }

// lossyVersions compares the schemas, so that objects are read only where a field can be lost.
func (w *Writer) lossyVersions() []string {
	w.Pruning.compare.Do(func() {
		w.Pruning.lossy = slices.DeleteFunc(w.CRD.VersionNames(), func(name string) bool {
			return !w.Schemas.MayDrop(name, w.Resource.GVR.Version) && !w.Schemas.MayDrop(name, w.CRD.Storage().Name)
		})
	})
	return w.Pruning.lossy
}

// findLoss goes by etcd where it can. Through the API it cannot tell an object's stored version, and tries each.
func (w *Writer) findLoss(ctx context.Context, object gcmonitor.Object) (found loss, err error) {
	if w.CRD == nil {
		return found, nil
	}
	storage, through := w.CRD.Storage().Name, w.Resource.GVR.Version
	if slices.Contains(w.lossyVersions(), storage) {
		found.refusal = fmt.Sprintf("the storage version %s is not served, and a write through %s would erase the fields that only %[1]s has. Serve %[1]s, then migrate again", storage, through)
		return found, nil
	}
	if stored := w.Pruning.Stored(ctx, object); stored != nil {
		return w.lossInEtcd(ctx, object, stored)
	}
	if w.CRD.Metadata.Generation > 1 {
		w.Pruning.Unseen.Store(true) // An earlier schema may have had more fields.
	}
	for _, version := range w.lossyVersions() {
		if !w.CRD.Serves(version) {
			if found.refusal = w.refuseUnserved(version); found.refusal != "" {
				return found, nil
			}
			continue
		}
		old, err := w.readWhole(ctx, version, object)
		if err != nil {
			return found, err
		}
		paths, err := w.droppedInConversion(ctx, version, old)
		if err != nil {
			return found, err
		}
		found.add(paths, w.original(version, object, old.content))
	}
	return found, nil
}

// refuseUnserved is about a version whose own fields no request can show.
func (w *Writer) refuseUnserved(version string) string {
	if !slices.Contains(w.CRD.OldStoredVersions(), version) {
		return ""
	}
	text := fmt.Sprintf("stored version %s has fields that %s lacks, and is not served, so they cannot be seen or saved", version, w.CRD.Storage().Name)
	if w.CRD.ConvertsByWebhook() && !w.Pruning.Refuse { // It is the webhook's job to carry them over.
		w.Warn(text + ". Whatever the conversion webhook does not carry over is lost")
		return ""
	}
	return fmt.Sprintf("%s. Serve %s until the migration is done, or give access to etcd", text, version)
}

func (w *Writer) lossInEtcd(ctx context.Context, object gcmonitor.Object, stored json.RawMessage) (found loss, err error) {
	var typeMeta metav1.TypeMeta
	if json.Unmarshal(stored, &typeMeta) != nil {
		return found, errors.New("the object in etcd is not JSON")
	}
	version := strings.TrimPrefix(typeMeta.APIVersion, w.CRD.Spec.Group+"/")
	schemas, converted := []string{version}, []string(nil)
	switch {
	case !slices.Contains(w.lossyVersions(), version):
	case w.CRD.ConvertsByWebhook() && w.CRD.Serves(version):
		old, err := w.readWhole(ctx, version, object)
		if err != nil {
			return found, err
		}
		if converted, err = w.droppedInConversion(ctx, version, old); err != nil {
			return found, err
		}
	default:
		schemas = append(schemas, w.Resource.GVR.Version, w.CRD.Storage().Name)
	}
	paths, err := w.Schemas.Pruned(stored, schemas...)
	found.add(append(paths, converted...), w.original(version, object, stored))
	return found, err
}

// droppedInConversion returns the paths of an object, as read through an old version, that storing it loses.
func (w *Writer) droppedInConversion(ctx context.Context, version string, old observed) ([]string, error) {
	paths, err := w.Schemas.Pruned(old.content, w.Resource.GVR.Version, w.CRD.Storage().Name)
	if err != nil || len(paths) == 0 || !w.CRD.ConvertsByWebhook() {
		return paths, err
	}
	// A webhook may move a field. Only what does not come back from the storage version is lost.
	w.Flow.Charge()
	back, err := w.send(ctx, write{object: old.Object, through: w.Resource.GVR.GroupResource().WithVersion(version), dryRun: true, aside: true})
	if apierror.Classify(err) == apierror.Refused {
		w.Warn(fmt.Sprintf("%s refuses some objects, so the fields that the conversion webhook moves are counted as dropped", version))
		return paths, nil
	}
	removed, _ := admission.Diff(old.content, back.content)
	return removed, err
}

func (w *Writer) original(version string, object gcmonitor.Object, content json.RawMessage) backup.Original {
	return backup.Original{Resource: w.Resource.GVR.GroupResource().WithVersion(version), Name: object.NamespacedName(), JSON: content}
}

func (l *loss) add(paths []string, original backup.Original) {
	if slices.ContainsFunc(paths, func(path string) bool { return !slices.Contains(l.paths, path) }) {
		l.paths, l.originals = slices.Compact(slices.Sorted(slices.Values(append(l.paths, paths...)))), append(l.originals, original)
	}
}

// refusalFor returns why an object with this loss is left as it is, or "".
func (w *Writer) refusalFor(l loss) string {
	if l.refusal == "" && len(l.paths) > 0 && w.Pruning.Refuse {
		return fmt.Sprintf("storing it as %s would drop %s. Move those values, or set pruning to Allow, which saves the object first", w.CRD.Storage().Name, joinNames(l.paths))
	}
	return l.refusal
}

// save keeps an object's originals, once for each resourceVersion, and notes the finding in the task.
func (w *Writer) save(ctx context.Context, task *Task, object gcmonitor.Object, l loss) (err error) {
	if len(l.paths) == 0 || task.savedAt == object.ResourceVersion() {
		return nil
	}
	finding := note(ReasonPruned, "conversion to %s drops %s", w.CRD.Storage().Name, joinNames(l.paths))
	if !w.DryRun {
		var location string
		for _, original := range l.originals {
			if location, err = w.Pruning.Save(ctx, original); err != nil {
				return backupError{err}
			}
		}
		finding.Message += "; the original is saved in " + location
	}
	task.savedAt, task.pruned = object.ResourceVersion(), []Note{finding}
	return nil
}
