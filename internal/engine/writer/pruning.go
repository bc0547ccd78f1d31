package writer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/verdict"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// Pruning is what a Writer needs to see the values that a write of a custom resource would drop.
type Pruning struct {
	// Stored returns an object's JSON from etcd. It is nil without etcd, and for a value that is encrypted or is not JSON.
	Stored func(context.Context, gcmonitor.Object) (json.RawMessage, error)

	// Unseen is set once an object may have lost more than could be seen.
	Unseen atomic.Bool

	compare sync.Once
	// lossy has the versions that can hold a value which a write drops.
	lossy []string
}

// loss is what a write would drop from an object, and the originals that still have it.
type loss struct {
	paths []string
	// retired fields are in no version of the CRD any more. No client can read them, so they are saved and let go.
	retired   []string
	originals []backup.Original
	// unproven names a version that cannot show whether the conversion webhook has only moved the paths.
	unproven string
	// unseen is set if the object can be neither judged nor saved.
	unseen *verdict.Finding
}

// lossyVersions compares the schemas, so that objects are read only where a value can be lost.
// Behind a webhook equal schemas prove nothing, so each version that objects may be stored in counts too.
func (w *Writer) lossyVersions() []string {
	w.Pruning.compare.Do(func() {
		storage, through := w.CRD.Storage().Name, w.Resource.GVR.Version
		for _, name := range w.CRD.VersionNames() {
			mayBeStored := name == storage || slices.Contains(w.CRD.OldStoredVersions(), name) || w.CRD.TrimmedByOther(FieldManager) != ""
			converted := w.CRD.ConvertsByWebhook() && name != through && mayBeStored
			if converted || w.CRD.Schemas.MayDrop(name, through) || w.CRD.Schemas.MayDrop(name, storage) {
				w.Pruning.lossy = append(w.Pruning.lossy, name)
			}
		}
	})
	return w.Pruning.lossy
}

// findLoss goes by etcd where it can. Through the API it cannot tell an object's stored version, and tries each.
func (w *Writer) findLoss(ctx context.Context, object *views) (found loss, err error) {
	if w.CRD == nil {
		return loss{}, nil
	}
	if slices.Contains(w.lossyVersions(), w.CRD.Storage().Name) {
		return loss{unseen: w.unservedStorage()}, nil
	}
	stored, err := w.Pruning.Stored(ctx, object.seen.Object)
	if err != nil {
		return loss{}, fmt.Errorf("reading it from etcd: %w", err)
	}
	if stored != nil {
		return w.lossInEtcd(ctx, object, stored)
	}
	if w.CRD.Metadata.Generation > 1 {
		w.Pruning.Unseen.Store(true) // An earlier schema may have had more fields.
	}
	for _, version := range w.lossyVersions() {
		if !w.CRD.Serves(version) {
			if slices.Contains(w.CRD.OldStoredVersions(), version) {
				return loss{unseen: w.unservedVersion(version)}, nil
			}
			continue
		}
		old, err := object.in(ctx, version)
		if err != nil {
			return loss{}, err
		}
		if err := w.addConversion(ctx, object, old, &found); err != nil {
			return loss{}, err
		}
	}
	return found, nil
}

func (w *Writer) lossInEtcd(ctx context.Context, object *views, content json.RawMessage) (found loss, err error) {
	var typeMeta metav1.TypeMeta
	if json.Unmarshal(content, &typeMeta) != nil {
		return loss{}, errors.New("the object in etcd is not JSON")
	}
	stored := crdmodel.View{Version: path.Base(typeMeta.APIVersion), JSON: content}
	found.retired, found.paths, err = w.CRD.Schemas.Hidden(stored)
	if err != nil {
		return loss{}, err
	}
	converted := w.CRD.ConvertsByWebhook() && stored.Version != w.Resource.GVR.Version
	if converted || slices.Contains(w.lossyVersions(), stored.Version) {
		if err := w.addConversion(ctx, object, stored, &found); err != nil {
			return loss{}, err
		}
	}
	if len(found.paths)+len(found.retired) > 0 {
		found.originals = []backup.Original{object.original(stored)}
	}
	return found, nil
}

// addConversion adds the values of an object in an old version that storing it again loses.
func (w *Writer) addConversion(ctx context.Context, object *views, old crdmodel.View, found *loss) (err error) {
	var paths []string
	if w.CRD.ConvertsByWebhook() {
		paths, err = w.droppedByWebhook(ctx, object, old, found)
	} else {
		paths, err = w.CRD.Schemas.Dropped(old, w.Resource.GVR.Version, w.CRD.Storage().Name)
	}
	if slices.ContainsFunc(paths, func(path string) bool { return !slices.Contains(found.paths, path) }) {
		found.paths = slices.Compact(slices.Sorted(slices.Values(append(found.paths, paths...))))
		found.originals = append(found.originals, object.original(old))
	}
	return err
}

// droppedByWebhook counts a value as kept if the storage version has it in the same place, or gives it back.
func (w *Writer) droppedByWebhook(ctx context.Context, object *views, old crdmodel.View, found *loss) ([]string, error) {
	converted, err := object.in(ctx, w.Resource.GVR.Version)
	if err != nil {
		return nil, err
	}
	displaced, err := w.CRD.Schemas.Lost(old, converted)
	if err != nil || len(displaced) == 0 {
		return nil, err
	}
	var back crdmodel.View
	if w.CRD.Serves(old.Version) {
		back, err = object.roundTrip(ctx, old.Version)
		if err != nil {
			return nil, err
		}
	}
	if back.JSON == nil {
		found.unproven = old.Version
		return displaced, nil
	}
	lost, err := w.CRD.Schemas.Lost(old, back)
	return slices.DeleteFunc(lost, func(path string) bool {
		return !slices.ContainsFunc(displaced, func(other string) bool { return crdmodel.Overlap(path, other) })
	}), err
}

func (w *Writer) lossFindings(lost loss) []verdict.Finding {
	if lost.unseen != nil {
		return []verdict.Finding{*lost.unseen}
	}
	if len(lost.paths) == 0 {
		return nil
	}
	storage := w.CRD.Storage().Name
	finding := verdict.Finding{
		Verdict: verdict.Unsafe,
		Kind:    KindValueLost,
		Message: fmt.Sprintf("storing it as %s would drop %s", storage, joinNames(lost.paths)),
		Remedy: verdict.Remedy{
			Action:   fmt.Sprintf("Move or remove those values, or give %s a place for them", storage),
			Override: verdict.Override(fmt.Sprintf("the CRD's annotation %s: Allow, or spec.pruning: Allow", crdmodel.PruningAnnotation)),
		},
	}
	if lost.unproven != "" {
		finding.Message += ", unless the conversion webhook moves them"
		finding.Remedy.Action = fmt.Sprintf("Serve %s and have it accept a dry run of this object, which shows what comes back", lost.unproven)
	}
	return []verdict.Finding{finding}
}

func (w *Writer) unservedStorage() *verdict.Finding {
	storage := w.CRD.Storage().Name
	return &verdict.Finding{
		Verdict: verdict.Unknown,
		Kind:    KindValueUnseen,
		Message: fmt.Sprintf("the storage version %s is not served, and a write through %s would erase whatever only %[1]s holds",
			storage, w.Resource.GVR.Version),
		Remedy: verdict.Remedy{Action: fmt.Sprintf("Serve %s, then migrate again", storage)},
	}
}

// unservedVersion is about a version whose own values no request can show.
func (w *Writer) unservedVersion(version string) *verdict.Finding {
	return &verdict.Finding{
		Verdict: verdict.Unknown,
		Kind:    KindValueUnseen,
		Message: fmt.Sprintf("stored version %s is not served, so values that conversion to %s drops can be neither seen nor saved",
			version, w.CRD.Storage().Name),
		Remedy: verdict.Remedy{
			Action: fmt.Sprintf("Serve %s until the migration is done, or give access to etcd (--etcd-servers)", version),
		},
	}
}

// describeLoss is empty if nothing is lost.
func (w *Writer) describeLoss(l loss) string {
	if len(l.paths)+len(l.retired) == 0 {
		return ""
	}
	return fmt.Sprintf("conversion to %s drops %s", w.CRD.Storage().Name, joinNames(slices.Concat(l.paths, l.retired)))
}
