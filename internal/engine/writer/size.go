package writer

import (
	"context"
	"fmt"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/verdict"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// When etcd refuses a patch for its size, the API server drops all managedFields and stores the rest.
// It does not do that for an apply, but an apply cannot relabel. A dry run never reaches etcd, and shows nothing.
const (
	// etcdRequestLimit is the default of etcd's --max-request-bytes, which no API shows.
	etcdRequestLimit = 1536 << 10
	// requestOverhead is what a transaction adds to the value, besides three copies of the key.
	requestOverhead = 64
	// largeObject is the size from which another limit is thought possible.
	largeObject = 32 << 10
)

const sizeRemedy = "Make the object smaller, or raise etcd's --max-request-bytes"

// errOutgrown is a relabel that did not fit, after the managedFields that it cost have been put back.
var errOutgrown = apierrors.NewBadRequest("its managedFields do not fit once they name the storage version")

// mayGrow reports whether a relabel can make an object larger than it is in etcd.
func (w *Writer) mayGrow(object gcmonitor.Object) bool {
	through := w.Resource.GVR.Version
	return w.CRD.ConvertsByWebhook() || slices.ContainsFunc(object.Owners(), func(owner gcmonitor.Owner) bool {
		version := path.Base(owner.APIVersion)
		return len(version) < len(through) || w.CRD.Schemas.MayDefault(through) && !w.CRD.Schemas.Same(version, through)
	})
}

func isLargeRelabel(op write, seen observed) bool {
	return op.relabels() && len(seen.content) >= largeObject
}

// sizeFindings judges the reply to a relabel's dry run, which is what etcd would be sent.
func (w *Writer) sizeFindings(op write, seen, predicted observed) []verdict.Finding {
	if !isLargeRelabel(op, seen) {
		return nil
	}
	key := path.Join("/registry", w.Resource.GVR.Group, w.Resource.GVR.Resource, seen.Key())
	// An object that is well past the default limit already shows that etcd has another.
	limitIsHigher := len(seen.content) > etcdRequestLimit+1024
	fits := len(predicted.content)+3*len(key)+requestOverhead <= etcdRequestLimit
	if limitIsHigher || fits {
		return nil
	}
	return []verdict.Finding{{
		Verdict: verdict.Unsafe,
		Kind:    KindTooLarge,
		Message: fmt.Sprintf("as %s it would be too large for etcd's size limit of 1.5 MiB, "+
			"and the API server would drop its managedFields to make it fit", op.through.Version),
		Remedy: verdict.Remedy{Action: "Make the object smaller"},
	}}
}

// storeBeforeRelabel stores a large object with the entries that it has, by an apply, which fails cleanly whatever etcd's limit is.
// If the relabel then turns out too large, the old entries are known to fit, and can be put back.
func (w *Writer) storeBeforeRelabel(ctx context.Context, op write) (write, error) {
	w.Flow.Charge()
	stored, err := w.send(ctx, write{object: op.object, through: op.through})
	switch {
	case err == nil:
		op.object = stored.Object
	case apierror.Classify(err) == apierror.Refused && !apierror.IsTooLarge(err):
		err = nil // Entries that need their relabel can make an apply fail.
	}
	return op, err
}

// putOwnersBack undoes the loss of all managedFields in a relabel that did not fit.
func (w *Writer) putOwnersBack(ctx context.Context, seen, written observed) bool {
	w.Flow.Charge()
	restored, err := w.send(ctx, write{object: written.Object, through: w.Resource.GVR, managedFields: seen.meta.ManagedFields})
	return err == nil && len(restored.Owners()) > 0
}

func tooLarge(err error) Result {
	return failed(ReasonTooLarge, "it is too large for etcd's size limit: %s. %s", apierror.Message(err), sizeRemedy)
}
