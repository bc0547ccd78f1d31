// Package writer has the API server store one object again, unchanged, and says what became of it.
package writer

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/cluster/catalog"
	"github.com/svm-controller/svm-controller/internal/cluster/metaclient"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
	"github.com/svm-controller/svm-controller/internal/engine/backup"
	"github.com/svm-controller/svm-controller/internal/engine/pacing"
	"github.com/svm-controller/svm-controller/internal/verdict"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// maxConflicts is how often one attempt follows an object that others keep writing.
const maxConflicts = 10

// Client is the part of metaclient.Client that a Writer uses.
type Client interface {
	Do(context.Context, metaclient.Request) (metaclient.Reply, error)
	Size(ctx context.Context, path string) (int64, error)
}

// Writer writes the objects of one resource. It is safe for concurrent use.
type Writer struct {
	Client Client
	Flow   *pacing.Flow
	Clock  clock.Clock
	// Resource is in the version through which objects are written.
	Resource catalog.Resource
	CRD      *crdmodel.Definition // Nil for other resources, which need no Pruning either.
	Pruning  *Pruning
	// Serves reports whether the API server has the resource in an apiVersion.
	Serves func(ctx context.Context, apiVersion string) bool
	// MayMutate reports whether the admission that the API lists may change the objects.
	MayMutate   func(context.Context) bool
	Subresource string
	DryRun      bool
	Trimming    bool // The CRD's storedVersions will be trimmed afterwards.
	// RelabelAll moves all managedFields entries to the version written through, and RelabelOld only those at risk.
	RelabelAll, RelabelOld bool
	// Gate has the harms that the user allows. Unless KindMetadataMutated is among them, every write is dry-run first.
	Gate verdict.Gate
	Halt *Halt
	// Save keeps an original before a write takes something from it, and says where.
	Save    func(context.Context, backup.Original) (location string, err error)
	OnWrite func(latency time.Duration)
	Warn    func(string)

	suspicion   suspicion
	firstWrite  firstWrite
	triedStatus atomic.Bool
}

// Task is one object's work, kept between attempts.
type Task struct {
	Object gcmonitor.Object
	// Known is the outcome if the object is in the new form already, and only needs its relabel.
	Known Outcome
	// erased has the managedFields that the server dropped during our write, until they are back.
	erased []metav1.ManagedFieldsEntry
	// Postponed, if set, reports whether the object will get another try, and should not keep the others waiting meanwhile.
	Postponed func() bool

	// inDoubt means that the last write left the managedFields alone, for want of knowing the stored version.
	// wasStale means that this write then showed it to be the old one, so that the object had shown all that was applied.
	inDoubt, wasStale bool
	// saved names the originals that are in the place savedIn.
	saved   []string
	savedIn string
	// notes are the findings of the last write that was sent, whose reply may have been lost.
	notes []Note
}

// WentBackError says that etcd holds an earlier state of an object than one that was seen. Only a restore does that.
type WentBackError struct{ Object gcmonitor.Object }

func (e WentBackError) Error() string { return e.Object.Key() + " has gone back to an earlier state" }

// Ordered reports whether later writes have higher resourceVersions. An aggregated API without a storageVersionHash
// does not promise that.
func (w *Writer) Ordered() bool { return w.CRD != nil || w.Resource.StorageVersionHash != "" }

// Try makes one attempt to give an object an outcome. It believes no error that
// says the object is gone or was written: it reads the object to see.
func (w *Writer) Try(ctx context.Context, task *Task) (Result, error) {
	seen := observed{Object: task.Object}
	predict := w.predicts(seen.Object)
	needsContent := func() bool { return predict || w.NeedsRelabel(seen.Object) && !w.relabelsByIndex(seen.Object) }
	mustRead := seen.ResourceVersion() == "" || task.erased != nil || needsContent()
	var writeErr error
	for range maxConflicts {
		if mustRead {
			now, gone, err := w.readAgain(ctx, task, seen, needsContent(), writeErr)
			if gone {
				return Result{Outcome: Deleted}, nil
			}
			if err != nil {
				return Result{}, err
			}
			seen = now
		}
		if task.Known != Pending && !w.NeedsRelabel(seen.Object) && task.erased == nil {
			return Result{Outcome: task.Known, ResourceVersion: seen.ResourceVersion(), Notes: task.notes}, nil
		}
		if seen.content == nil && needsContent() { // It has gained an entry since it was listed.
			mustRead = true
			writeErr = nil
			continue
		}
		result, err := w.rewrite(ctx, task, seen, predict)
		if err == nil {
			return result, nil
		}
		// A deleted, replaced or updated object can cause a refusal. Some servers answer 403 for a deleted one.
		mayHaveChanged := apierrors.IsConflict(err) || refused(err)
		if !mayHaveChanged || errors.Is(err, errOutgrown) {
			return Result{}, err
		}
		mustRead = true
		writeErr = err
	}
	if writeErr != nil && refused(writeErr) {
		return Result{}, writeErr
	}
	return Result{}, newBusyError(seen)
}

// readAgain reads an object, and notes in its task what has become of it since it was seen.
// writeErr is the failure of the last write, if any. It stands unless the object has changed.
func (w *Writer) readAgain(ctx context.Context, task *Task, seen observed, whole bool, writeErr error) (_ observed, gone bool, _ error) {
	now, err := w.read(ctx, seen.Object, whole)
	switch {
	case apierror.IsGone(err, w.Resource.GVR.Resource, seen.NamespacedName().Name):
		return observed{}, true, nil
	case err != nil && writeErr != nil && refused(err): // The write's refusal says more.
		return observed{}, false, writeErr
	case err != nil:
		return observed{}, false, err
	case now.ResourceVersion() == seen.ResourceVersion() && writeErr != nil:
		return observed{}, false, writeErr
	case w.Ordered() && metaclient.Later(seen.ResourceVersion(), now.ResourceVersion()):
		return observed{}, false, WentBackError{Object: seen.Object}
	case now.ResourceVersion() != seen.ResourceVersion() && seen.ResourceVersion() != "":
		task.Known = Superseded
	}
	if now.UID() != seen.UID() {
		task.erased = nil
	}
	return now, false, nil
}

// refused reports whether the server turned a request down, rather than failed at it.
func refused(err error) bool {
	class := apierror.Classify(err)
	return class == apierror.Refused || class == apierror.Denied
}
