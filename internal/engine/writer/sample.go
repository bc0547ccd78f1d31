package writer

import (
	"context"
	"sync"
	"time"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

const (
	// A sample takes one object in objectsPerSample, and one from each of some namespaces.
	// Together that adds at most 2% to the requests of a large migration.
	objectsPerSample    = 400
	objectsPerNamespace = 200
	minNamespaces       = 8
	// sampleTimeout keeps an object that hangs from holding back the others.
	sampleTimeout = 2 * time.Second
)

// Sample dry-runs a few of the objects that are about to be written, to find admission that no list
// shows, such as policies loaded from files. If none of them changes, the others need no dry run.
func (w *Writer) Sample(ctx context.Context, objects []gcmonitor.Object) error {
	if len(objects) == 0 {
		return nil
	}
	w.CheckMutators(ctx)
	var needless bool
	w.suspicion.change(func() {
		needless = w.predictsAll() || w.suspicion.coversAll()
		w.suspicion.sampled = false
	})
	if needless {
		return nil
	}
	// After one failure, as in an outage, the rest of the sample is not sent.
	sampling, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var asking sync.WaitGroup
	for _, object := range chooseSample(objects) {
		namespace := object.NamespacedName().Namespace
		if sampling.Err() != nil || w.Flow.Acquire(sampling) != nil {
			w.suspicion.doubt(namespace)
			continue
		}
		asking.Go(func() {
			release := w.Flow.Occupy()
			defer release()
			if err := w.sampleOne(ctx, object); err != nil {
				w.suspicion.doubt(namespace)
				giveUp()
			}
		})
	}
	asking.Wait()
	w.suspicion.change(func() { w.suspicion.sampled = true })
	return context.Cause(ctx)
}

func (w *Writer) sampleOne(ctx context.Context, object gcmonitor.Object) error {
	ctx, cancel := context.WithTimeout(ctx, sampleTimeout)
	defer cancel()
	before, err := w.do(ctx, getRequest(w.endpoint(object), object), true)
	if apierror.IsGone(err, w.Resource.GVR.Resource, object.NamespacedName().Name) {
		return nil
	}
	if err != nil {
		return err
	}
	// An apply fails on entries that need their relabel, and a relabel never goes through a subresource.
	op := write{object: before.Object, through: w.endpoint(before.Object)}
	if w.NeedsRelabel(before.Object) {
		op.managedFields = noManagedFields()
	}
	after, err := w.ask(ctx, op)
	if err != nil {
		return err
	}
	changes, err := w.changedByAdmission(ctx, op, before, after)
	if err == nil {
		w.suspicion.learn(before, changes)
	}
	return err
}

// chooseSample takes objects in key order.
// It picks from all over the list and from many namespaces, since admission is often limited to some.
func chooseSample(objects []gcmonitor.Object) []gcmonitor.Object {
	sample := middles(objects, 1+len(objects)/objectsPerSample)
	sampled := map[string]bool{}
	for _, object := range sample {
		sampled[object.NamespacedName().Namespace] = true
	}
	var others []gcmonitor.Object
	for _, object := range objects {
		if namespace := object.NamespacedName().Namespace; !sampled[namespace] {
			sampled[namespace] = true
			others = append(others, object)
		}
	}
	return append(sample, middles(others, max(minNamespaces, len(objects)/objectsPerNamespace))...)
}

// middles cuts objects into at most n stretches, and returns the middle one of each.
func middles(objects []gcmonitor.Object, n int) (chosen []gcmonitor.Object) {
	n = min(n, len(objects))
	for i := range n {
		chosen = append(chosen, objects[(2*i+1)*len(objects)/(2*n)])
	}
	return chosen
}
