package trigger

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/svm-controller/svm-controller/internal/cluster/apierror"
	"github.com/svm-controller/svm-controller/internal/controller/informer"
	"github.com/svm-controller/svm-controller/internal/controller/namequeue"
	crdmodel "github.com/svm-controller/svm-controller/internal/crds/model"
)

// GoneManagersFunc reports whether any object of a CRD has a managedFields entry in a version that the CRD lacks.
type GoneManagersFunc func(context.Context, *crdmodel.Definition) (bool, error)

// managerScans lists a CRD's objects at the start, and whenever the names of its versions change. A client that wrote an
// old version after the last migration leaves an entry that fails every apply once that version is removed.
type managerScans struct {
	Config
	// scanned has each CRD's uid and versions at its last scan.
	scanned map[string]string

	mu    sync.Mutex
	found []string
}

// run works until ctx ends. It calls wake after each find.
func (s *managerScans) run(ctx context.Context, wake func()) error {
	queue := namequeue.New(ctx, s.Clock, time.Second, s.Options.MaxBackoff)
	defer queue.ShutDown()
	stop, err := informer.Watch(s.CRDs.Informer(), func(crd *crdmodel.CRD) { queue.Add(crd.Name) })
	if err != nil {
		return err
	}
	defer stop()
	scanAndNote := func(ctx context.Context, name string) error {
		found, err := s.scan(ctx, name)
		if found {
			s.mu.Lock()
			s.found = append(s.found, name)
			s.mu.Unlock()
			wake()
		}
		return err
	}
	queue.Work(ctx, scanAndNote, func(name string, err error) {
		klog.FromContext(ctx).Error(nil, "Could not read managedFields, and will try again", "crd", name, "cause", apierror.Message(err))
	})
	return nil
}

func (s *managerScans) scan(ctx context.Context, name string) (found bool, _ error) {
	crd, err := s.CRDs.Lister().Get(name)
	if apierrors.IsNotFound(err) {
		delete(s.scanned, name)
		return false, nil
	}
	if err != nil {
		return false, err
	}
	definition := crdmodel.From(crd)
	versions := string(crd.UID) + " " + strings.Join(definition.VersionNames(), " ")
	facts := factsOf(crd)
	neverChanged := crd.Generation == 1
	if neverChanged || s.scanned[name] == versions || !facts.served || facts.optedOut || !s.Options.selects(name) {
		return false, nil
	}
	found, err = s.GoneManagers(ctx, definition)
	if err == nil {
		s.scanned[name] = versions
	}
	return found, err
}

// results returns the finds that are not in the record yet.
func (s *managerScans) results() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.found)
}

// recorded drops what an earlier call of results has returned.
func (s *managerScans) recorded(results []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found = s.found[len(results):]
}
