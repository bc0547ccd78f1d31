package writer

import (
	"context"
	"sync"

	"github.com/svm-controller/svm-controller/pkg/gcmonitor"
)

// suspicion decides which writes are dry-run first. The zero value suspects every one: only evidence lifts that.
type suspicion struct {
	mu sync.Mutex
	// unlisted means that no listed mutator matches, and sampled that a sample has been taken.
	unlisted, sampled bool
	// cleared means that some object was seen to get through unchanged, and mutated that some object was changed.
	cleared, mutated bool
	// doubted has the namespaces whose sample got no answer, until one of their objects does.
	doubted map[string]bool
}

func (s *suspicion) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

func (s *suspicion) covers(namespace string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.coversAll() || !s.sampled || !s.cleared || s.doubted[namespace]
}

func (s *suspicion) coversAll() bool { return !s.unlisted || s.mutated }

// learn notes what admission did to an object. Without its content, no change proves nothing.
func (s *suspicion) learn(seen observed, changes mutation) {
	switch {
	case len(changes.names()) > 0:
		s.change(func() { s.mutated = true })
	case seen.content != nil:
		s.change(func() {
			s.cleared = true
			delete(s.doubted, seen.NamespacedName().Namespace)
		})
	}
}

func (s *suspicion) doubt(namespace string) {
	s.change(func() {
		if s.doubted == nil {
			s.doubted = map[string]bool{}
		}
		s.doubted[namespace] = true
	})
}

// CheckMutators looks at the admission that the API lists. Repeated calls notice a webhook that is installed meanwhile.
func (w *Writer) CheckMutators(ctx context.Context) {
	if w.predictsAll() {
		return
	}
	mutable := w.MayMutate(ctx)
	w.suspicion.change(func() { w.suspicion.unlisted = !mutable })
}

// predictsAll reports whether the request itself asks for a dry run of every write.
func (w *Writer) predictsAll() bool { return w.DryRun || !w.allows(KindMetadataMutated) }

// predicts reports whether an object is read whole, and its write dry-run first.
func (w *Writer) predicts(object gcmonitor.Object) bool {
	return w.predictsAll() || w.suspicion.covers(object.NamespacedName().Namespace)
}
